"""Drawing tokens on the device."""

import numpy as np
import pytest

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.sampling import Sample, with_sampler
from support.graphs import Sketch, profile, target
from support.oracle import Case, session

CHANCES = np.array([0.05, 0.4, 0.1, 0.25, 0.2])
DRAWS = 4000


@pytest.mark.parametrize(
    ("sample", "weights"),
    [
        (Sample(1.0), CHANCES),
        (Sample(0.5), CHANCES**2),
        (Sample(1.0, top_k=2), [0, 0.4, 0, 0.25, 0]),
        (Sample(1.0, top_p=0.7), [0, 0.4, 0, 0.25, 0.2]),
        (Sample(), [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_as_often_as_their_chances_say(sample, weights):
    s = Sketch()
    logits = s.given(np.tile(np.log(CHANCES), (DRAWS, 1)))[0]
    (tokens,) = s.run(s.compile(logits.apply(sample, s.add(Position()))), position=3)
    expected = np.divide(weights, np.sum(weights))
    four_sigma = 4 * np.sqrt(expected * (1 - expected) / DRAWS)
    assert (abs(np.bincount(tokens.ravel(), minlength=5) / DRAWS - expected) <= four_sigma).all()


@pytest.mark.parametrize("sample", [Sample(), Sample(1.0), Sample(1.0, top_k=3, top_p=0.5)])
def test_a_step_that_returns_no_logits_still_shows_a_nan_among_them(sample):
    s = Sketch()
    logits, _ = s.given(np.array([[[0, 9, 0, 0]], [[0, 9, np.nan, 0]]]) * 9)
    graph = with_sampler(s.finish({"logits": logits}), 1, sample, keep_logits=False)
    drawn, *_ = s.run(compile_graph(graph, profile(), "decode", target("software")))
    np.testing.assert_array_equal(drawn, [[81], [np.nan]])


def generated(*off, backend="wgpu", **settings):
    case, keys = Case("llama"), {f"sampling__{key}": value for key, value in settings.items()}
    prompt = case.inputs["input_ids"][0, : case.facts["prompt_length"]].tolist()
    return session("llama", profile(*off, **keys), backend).generate(prompt, 8).tokens


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
@pytest.mark.parametrize("off", [(), ("fused_sampling",), ("cuda_graphs",)])
def test_greedy_tokens_picked_on_the_device(off, backend):
    assert generated(*off, backend=backend, on_device=True) == Case("llama").facts["greedy_tokens"]


def test_a_seed_gives_the_same_tokens_everywhere_and_another_seed_others():
    settings = {"temperature": 1.5, "top_k": 20, "top_p": 0.95}
    tokens = generated(seed=1, **settings)
    assert generated(seed=1, backend="numpy", **settings) == tokens
    assert generated("sampling", "fused_sampling", seed=1, **settings) == tokens
    assert generated(seed=2, **settings) != tokens


@pytest.mark.parametrize("class_id", ["host_resident_kv", "kv_cache_quant"])
def test_prefill_and_decode_share_a_cache_in_another_form(class_id):
    case = Case("llama_bf16_sharded")
    prompt = case.inputs["input_ids"][0, : case.facts["prompt_length"]].tolist()
    using = profile().with_class(class_id, True)
    assert session(case.path.name, using).generate(prompt, 8).tokens == case.facts["greedy_tokens"]
