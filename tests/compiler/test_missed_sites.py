"""Most of a pattern gets a `missed` decision that names the node; anything less gets none."""

import pytest

from rlx_studio.compiler.fusion.near_misses import near_misses
from rlx_studio.compiler.pipeline import assert_clean, compile_graph
from rlx_studio.ir.composites import Softmax
from rlx_studio.ir.target import Target
from rlx_studio.lab.catalog import find_model, samples
from support.graphs import Sketch, profile, reasons, statuses


def softmax(x):
    return x.apply(Softmax())


def attention(s, weights):
    q, k, v = (s.random(1, 2, 4, 4)[0] for _ in range(3))
    return weights(q.matmul(k)).matmul(v)


def mean_square(x):
    return (x * x).reduce("mean")


@pytest.mark.parametrize(
    ("weights", "reason"),
    [
        (lambda x: softmax(x.map("relu") * 2), "at relu [1, 2, 4, 4]: expected a scaling"),
        (lambda x: softmax(x).map("sqrt"), "at sqrt [1, 2, 4, 4]: expected the softmax to go"),
        (lambda x: softmax((x + 1).map("tanh")), "at tanh [1, 2, 4, 4]: expected q · k, scaled"),
    ],
)
@pytest.mark.parametrize("policy", ["direct", "fusable"])
def test_an_attention_with_an_op_too_many(weights, reason, policy):
    s = Sketch()
    using = profile(fusion__policy=policy, fusion__assert_clean=True)
    compilation = s.compile(attention(s, weights), using=using)
    assert statuses(compilation, "flash_prefill") == ["missed"]
    assert reason in reasons(compilation, "flash_prefill")[0]
    assert_clean(compilation)


@pytest.mark.parametrize(
    ("norm", "status", "reason"),
    [
        (lambda x, g: x / (mean_square(x).map("sqrt") + 0.1) * g, "missed", "at div"),
        (lambda x, g: x * (mean_square(x) + g.reduce("max")).map("rsqrt") * g, "missed", "row_max"),
        (lambda x, g: x * (mean_square(x) + 0.1).map("rsqrt"), "missed", "expected a gain"),
        (lambda x, g: x * ((mean_square(x) + 0.1).map("rsqrt") * g), "fired", ""),
        (lambda x, g: g * x / ((x * x).reduce("sum") / 8 + 0.1).map("sqrt"), "fired", ""),
    ],
)
def test_a_norm_is_recognised_or_explained(norm, status, reason):
    s = Sketch()
    compilation = s.compile(norm(s.random(3, 8)[0], s.weight(8)[0]))
    assert statuses(compilation, "norm_weight") == [status]
    assert reason in "".join(reasons(compilation, "norm_weight"))


def test_a_softmax_or_a_mean_of_something_else_is_no_near_miss():
    s = Sketch()
    x = s.random(4, 8)[0]
    routed = softmax(x.matmul(s.weight(8, 8)[0]).map("relu")).matmul(x)
    similarities = softmax(x.matmul(x))
    compilation = s.compile(routed, similarities, mean_square(x) * x)
    assert "missed" not in {decision.status for decision in compilation.decisions}


@pytest.mark.parametrize("name", [sample.name for sample in samples()])
def test_no_sample_has_a_near_miss(name):
    model = find_model(name, random_weights=False)
    step = model.workload()
    compilation = compile_graph(model.graph(step), model.profile(step), step.phase, Target())
    assert [x for x in compilation.folded.decisions if x.status == "missed"] == []


def test_a_toggle_does_not_search_again():
    s = Sketch()
    graph = s.finish({"y": attention(s, lambda x: softmax(x.map("relu")))})
    compile_graph(graph, profile(), "prefill", Target())
    searches = near_misses.cache_info().misses
    toggled = compile_graph(graph, profile("softmax"), "prefill", Target())
    assert statuses(toggled, "flash_prefill") == ["missed"]
    assert near_misses.cache_info().misses == searches


def test_every_layer_of_a_deep_model_has_its_own_missed_site():
    s = Sketch()
    x = s.random(4, 4)[0]
    for layer in range(12):
        with s.scope(f"layer{layer}"):
            x = softmax(x.matmul(x).map("relu")).matmul(x)
    compilation = s.compile(x)
    assert len(compilation.folded.decisions) < len(compilation.decisions)
    missed = [x.scope for x in compilation.decisions if x.status == "missed"]
    assert missed == [f"layer{layer}" for layer in range(12)]
