"""Every reference checkpoint on the device, fused and unfused."""

import pytest

from support.graphs import assert_close, profile
from support.oracle import CASES, Case, session

NAMES = sorted(path.name for path in CASES.iterdir())
VARIANTS = {
    *("deepseek_v2", "dinov2_resized", "granite", "llama_bf16_sharded", "llama_gguf_f16"),
    *("llama_options", "mistral", "mixtral", "phi3_long", "qwen2", "resnet", "roberta"),
    *("sam3_vision", "siglip_vision"),
}
"""Each has nearly the kernels of another."""


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=pytest.mark.slow) if x in VARIANTS else x for x in NAMES]
)
def test_fused(name):
    check_outputs_and_greedy_tokens(name, skip=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_unfused(name):
    check_outputs_and_greedy_tokens(name, skip=True)


def check_outputs_and_greedy_tokens(name, skip):
    case, opened = Case(name), session(name, profile(fusion__skip=skip))
    outputs = opened.run(case.inputs)
    for key, expected in case.expected.items():
        assert_close(outputs[key], expected, 3e-4 if name == "flux2" else 1e-4)
    if "greedy_tokens" in case.facts and not skip:
        prompt = case.inputs["input_ids"][0, : case.facts["prompt_length"]].tolist()
        assert opened.generate(prompt, 8).tokens == case.facts["greedy_tokens"]
