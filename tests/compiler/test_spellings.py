"""Each exporter's spelling becomes ours and keeps its values; a look-alike is left alone."""

import math

import numpy as np
import pytest

from rlx_studio.compiler.passes.canonical import canonicalise
from rlx_studio.ir.composites import Softmax
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.weights import Literal
from rlx_studio_numpy.interpreter import interpret
from support.graphs import Sketch, assert_close, statuses

LOWEST = float(np.finfo(np.float32).min)


@pytest.fixture
def sketch():
    return Sketch()


def canonical_ops(sketch, value):
    """The labels of the canonical graph's ops, once its values are seen to be the same."""
    graph = sketch.finish({"y": value})
    canonical = canonicalise(graph)
    before, after = (interpret(x, sketch.arrays)["y"] for x in (graph, canonical))
    assert_close(after, before, bound=1e-6)
    return [node.op.label for node in canonical.nodes if node.inputs]


def erf_gate(x, root=2**0.5):
    return (x / root).map("erf") + 1


def tanh_gate(x, cubic=0.044715):
    return ((x + x.map("pow", 3) * cubic) * math.sqrt(2 / math.pi)).map("tanh") + 1


def factored_gate(x):
    return (x * 0.7978845608 * (x * 0.044715 * x + 1)).map("tanh") + 1


@pytest.mark.parametrize(
    ("spelling", "function"),
    [
        (lambda x: x * erf_gate(x) * 0.5, "gelu"),
        (lambda x: erf_gate(x) / 2 * x, "gelu"),
        (lambda x: x * 0.5 * tanh_gate(x), "gelu_approx"),
        (lambda x: x * 0.5 * factored_gate(x), "gelu_approx"),
        (lambda x: x.map("sigmoid") * x, "silu"),
    ],
)
def test_activations(sketch, spelling, function):
    assert canonical_ops(sketch, spelling(sketch.random(3, 5)[0] * 2)) == ["mul", function]


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x, y: x * erf_gate(x) * 0.499,
        lambda x, y: x * erf_gate(x, root=1.41) * 0.5,
        lambda x, y: x * erf_gate(y) * 0.5,
        lambda x, y: x * 0.5 * tanh_gate(x, cubic=0.045),
        lambda x, y: x * (x * 1.702).map("sigmoid"),
        lambda x, y: x * y.map("sigmoid"),
    ],
)
def test_look_alikes_of_activations(sketch, spelling):
    labels = canonical_ops(sketch, spelling(sketch.random(3, 5)[0], sketch.random(3, 5)[0]))
    assert not {"gelu", "gelu_approx", "silu"} & set(labels)


@pytest.mark.parametrize(
    "divide",
    [
        lambda x, square: x / square.map("sqrt"),
        lambda x, square: x * (x.builder.constant(1) / square.map("sqrt")),
        lambda x, square: x * square.map("pow", -0.5),
        lambda x, square: x / square.map("pow", 0.5),
    ],
)
def test_layer_norm(sketch, divide):
    x, gain, bias = sketch.random(3, 5)[0], sketch.weight(5)[0], sketch.weight(5)[0]
    two, eps = (sketch.constant(value).reshape(1) for value in (2, 0.01))
    variance = (x - x.reduce("mean")).map("pow", two).reduce("mean")
    y = divide(x - x.reduce("mean"), variance + eps) * gain + bias
    assert canonical_ops(sketch, y).count("sub") == 1
    assert statuses(sketch.compile(y), "layer_norm") == ["fired"]


def test_another_mean_is_not_the_same_centring(sketch):
    x, other = sketch.random(3, 5)[0], sketch.random(3, 5)[0]
    y = (x - other.reduce("mean")) * (x - x.reduce("max")) * (x - x.reduce("mean"))
    assert canonical_ops(sketch, y).count("sub") == 3


def test_a_number_that_widens_the_result_keeps_its_shape(sketch):
    y = sketch.random(5)[0] * sketch.constant(2).reshape(1, 1)
    assert canonical_ops(sketch, y) == ["reshape", "mul"]


@pytest.mark.parametrize("doubled", [True, False])
@pytest.mark.parametrize("known", [True, False])
def test_rope_needs_tables_that_hold_each_angle_twice(sketch, known, doubled):
    x, (angles, values) = sketch.random(2, 3, 8)[0], sketch.random(3, 4)
    if known:
        both = np.concatenate([values, values if doubled else -values], -1)
        cos, sin = (sketch.add(Param(Literal.of("table", f(both)))) for f in (np.cos, np.sin))
    else:
        both = sketch.concat([angles, angles if doubled else angles.map("neg")], -1)
        cos, sin = (both.map(function).reshape(1, 3, 8) for function in ("cos", "sin"))
    turned = sketch.concat([x.narrow(-1, 4, 4).map("neg"), x.narrow(-1, 0, 4)], -1)
    assert ("rope" in canonical_ops(sketch, x * cos + turned * sin)) == doubled


def softmax(scores):
    return scores.apply(Softmax())


def spelled_softmax(scores):
    powers = (scores - scores.reduce("max")).map("exp")
    return powers / powers.reduce("sum")


def guarded(scores):
    weights = softmax(scores)
    return weights.map("eq", weights).map("not").map("where", 0, weights)


def mask(seen, floor):
    return seen.map("where", seen.builder.constant(0), seen.builder.constant(floor))


def attention(sketch, weights, batch=(2, 3)):
    """The second query sees no key at all."""
    q, k = sketch.random(*batch, 4, 6)[0], sketch.random(*batch, 5, 6)[0]
    visible = np.tri(4, 5, dtype=int) * [[1], [0], [1], [1]]
    seen = sketch.given(visible)[0].map("eq", 1)
    return weights(q, k, seen).matmul(sketch.random(*batch, 7, 5)[0])


def biased_by_head(scores, bias):
    """As `torch.bmm` wants them, the heads are in the batch, and come out only for the mask."""
    return (scores.reshape(1, -1, 4, 5) + bias).reshape(*scores.shape)


@pytest.mark.parametrize("batch", [(2, 3), (2,), (), (2, 2, 3)])
@pytest.mark.parametrize(
    "weights",
    [
        lambda q, k, seen: softmax(q.matmul(k)),
        lambda q, k, seen: softmax((q.matmul(k) * 0.3).map("tanh") * 2 + mask(seen, -3)),
        lambda q, k, seen: softmax(biased_by_head(q.matmul(k), mask(seen, -3))),
        lambda q, k, seen: softmax(seen.map("where", q.matmul(k) + q.narrow(-1, 0, 5), LOWEST)),
        lambda q, k, seen: guarded(q.matmul(k) + seen.map("to_f32").map("log")),
        lambda q, k, seen: guarded(q.matmul(k) + (q.narrow(-1, 0, 5) + mask(seen, LOWEST))),
        lambda q, k, seen: spelled_softmax(q.matmul(k) / 3),
        lambda q, k, seen: softmax(mask(seen, -1e4) + (q * 0.6).matmul(k * 0.6)),
        lambda q, k, seen: softmax(seen.map("where", q.matmul(k), LOWEST) + mask(seen, -1)),
        lambda q, k, seen: softmax(seen.map("where", LOWEST, q.matmul(k) * 0.5)),
        lambda q, k, seen: guarded(q.matmul(k)),
        lambda q, k, seen: guarded(q.matmul(k) + mask(seen, LOWEST)),
        lambda q, k, seen: guarded(q.matmul(k) + mask(seen, -math.inf)),
    ],
)
def test_attention(sketch, weights, batch):
    labels = canonical_ops(sketch, attention(sketch, weights, batch))
    assert "attention" in labels and not {"matmul", "mul", "div"} & set(labels)


def test_attention_that_scales_its_bias_too(sketch):
    value = attention(sketch, lambda q, k, seen: softmax((q.matmul(k) + mask(seen, -2)) * 0.5))
    assert "attention" in canonical_ops(sketch, value)


def test_attention_whose_heads_share_their_keys_by_broadcasting(sketch):
    q, k, v = (sketch.random(2, *shape)[0] for shape in ((3, 4, 6), (1, 5, 6), (1, 7, 5)))
    labels = canonical_ops(sketch, softmax(q.matmul(k)).matmul(v))
    assert "attention" in labels and "matmul" not in labels


@pytest.mark.parametrize(
    "weights",
    [
        lambda q, k, seen: q.matmul(k).map("sigmoid"),
        lambda q, k, seen: softmax(q.matmul(k).transpose(0, 1, 3, 2)).transpose(0, 1, 3, 2),
        lambda q, k, seen: softmax(seen.map("where", q.matmul(k), -3)),
        lambda q, k, seen: seen.map("where", softmax(q.matmul(k)), 0),
        lambda q, k, seen: softmax((q.matmul(k) + mask(seen, -2)).map("tanh")),
        lambda q, k, seen: softmax(seen.map("where", q.matmul(k), LOWEST) * 1e-38),
    ],
)
def test_look_alikes_of_attention(sketch, weights):
    assert "attention" not in canonical_ops(sketch, attention(sketch, weights))


@pytest.mark.parametrize("gain", ["x", "an inverse root"])
def test_a_norm_s_gain_that_could_change_places_for_ever_stays(sketch, gain):
    x = sketch.random(3, 5)[0]
    inverse, other = (((x * x).reduce("mean") + eps).map("rsqrt") for eps in (0.01, 0.02))
    ops = canonical_ops(sketch, x * inverse * (x if gain == "x" else other))
    assert ops[-2:] == ["mul", "mul"]
