"""Every reference checkpoint on the device, fused and unfused."""

import pytest

from support.graphs import assert_close, profile
from support.oracle import CASES, Case, session

NAMES = sorted(path.name for path in CASES.iterdir())


@pytest.mark.parametrize("skip", [False, True], ids=["fused", "skip"])
@pytest.mark.parametrize("name", NAMES)
def test_outputs_and_greedy_tokens(name, skip):
    case, opened = Case(name), session(name, profile(fusion__skip=skip))
    outputs = opened.run(case.inputs)
    for key, expected in case.expected.items():
        assert_close(outputs[key], expected, 3e-4 if name == "flux2" else 1e-4)
    if "greedy_tokens" in case.facts and not skip:
        prompt = case.inputs["input_ids"][0, : case.facts["prompt_length"]].tolist()
        assert opened.generate(prompt, 8).tokens == case.facts["greedy_tokens"]
