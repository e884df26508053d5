"""Normalisations and softmax, as the composites that the fusion rules know."""

from collections.abc import Callable

from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm, RmsNorm, Softmax
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.primitives import Strided, TopK
from rlx_studio.ir.spatial import BatchNorm
from rlx_studio.ir.types import broadcast, strides
from rlx_studio.limits import SIZE
from rlx_studio.models.readers.onnx.ops.table import OpContext, axis_of, op, ops, require
from rlx_studio.models.readers.onnx.ops.views import flattened, from_last, padded, to_last
from rlx_studio.models.readers.onnx.tensors import expanded, reshaped

_EPS = 1e-5


def _along_an_axis(rows: Callable[[Value], Value]) -> Callable[..., Value]:
    def apply(x: Value, *, axis: int | None = None, context: OpContext) -> Value:
        """Before opset 13, a row ran from the axis to the end."""
        if context.opset < 13:
            start = axis_of(1 if axis is None else axis, len(x.shape))
            return reshaped(rows(flattened(x, start)), *x.shape)
        axis = axis_of(-1 if axis is None else axis, len(x.shape))
        return from_last(rows(to_last(x, axis)), axis)

    return apply


def _log_softmax(x: Value) -> Value:
    """The sum is taken as `1 + rest`, so that a log-probability near 0 keeps its digits."""
    shifted = x - x.reduce("max")
    is_peak = shifted.map("eq", 0)
    lower = is_peak.map("where", 0, shifted.map("exp")).reduce("sum")
    rest = lower + (is_peak.map("to_f32").reduce("sum") - 1)
    return shifted - rest.map("eq", 0).map("where", rest, rest.map("log").map("softplus"))


def _hardmax(x: Value) -> Value:
    return x.apply(TopK(1)).map("eq", x.builder.add(Iota(x.shape[-1]))).map("to_f32")


ops(
    Hardmax=_along_an_axis(_hardmax),
    Softmax=_along_an_axis(lambda x: x.apply(Softmax())),
    LogSoftmax=_along_an_axis(_log_softmax),
)


def _rows(like: Value, axis: int, *tensors: Value) -> list[Value]:
    """Tensors that broadcast against `like`, with its axes from this one on merged."""
    tail = like.shape[axis:]
    return [flattened(expanded(x, *broadcast(x.shape, tail)), -len(tail)) for x in tensors]


@op("LayerNormalization")
def layer_norm(
    x: Value,
    gain: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPS,
    stash_type: int = 1,
    context: OpContext,
) -> list[Value]:
    axis = axis_of(axis, len(x.shape))
    rows, gain, bias = _rows(x, axis, x, gain, bias or x.builder.constant(0))
    results = [reshaped(rows.apply(LayerNorm(epsilon), gain, bias), *x.shape)]
    if context.outputs > 1:
        mean = rows.reduce("mean")
        centred = rows - mean
        scale = ((centred * centred).reduce("mean") + epsilon).map("rsqrt")
        shape = (*x.shape[:axis], *[1] * len(x.shape[axis:]))
        results += [reshaped(mean, *shape), reshaped(scale, *shape)]
    return results


@op("RMSNormalization")
def rms_norm(
    x: Value, gain: Value, *, axis: int = -1, epsilon: float = _EPS, stash_type: int = 1
) -> Value:
    rows, gain = _rows(x, axis_of(axis, len(x.shape)), x, gain)
    return reshaped(rows.apply(RmsNorm(epsilon), gain), *x.shape)


@op("GroupNormalization")
def group_norm(
    x: Value,
    gain: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = _EPS,
    stash_type: int = 1,
) -> Value:
    """Opset 18 has a gain for each group, and later ones for each channel."""
    groups = x.reshape(x.shape[0], num_groups, x.shape[1] // num_groups, -1)
    gain, bias = (y.reshape(num_groups, -1, 1) for y in (gain, bias))
    rows, gain, bias = _rows(groups, 2, groups, gain, bias)
    return rows.apply(LayerNorm(epsilon), gain, bias).reshape(*x.shape)


@op("InstanceNormalization")
def instance_norm(x: Value, gain: Value, bias: Value, *, epsilon: float = _EPS) -> Value:
    normed = flattened(x, 2).apply(LayerNorm(epsilon), gain.reshape(-1, 1), bias.reshape(-1, 1))
    return reshaped(normed, *x.shape)


@op("BatchNormalization")
def batch_norm(
    x: Value,
    *statistics: Value,
    epsilon: float = _EPS,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    """Without `spatial`, each place of a channel has statistics of its own."""
    require("training_mode", training_mode, [0])
    if not spatial:
        flat = (y.reshape(-1) for y in statistics)
        return flattened(x, 1).apply(BatchNorm(epsilon), *flat).reshape(*x.shape)
    return x.apply(BatchNorm(epsilon), *statistics)


@op("LpNormalization")
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require("p", p, (1, 2))
    axis = axis_of(axis, len(x.shape))
    rows = to_last(x, axis)
    norm = rows.map("abs").reduce("sum") if p == 1 else (rows * rows).reduce("sum").map("sqrt")
    return from_last(rows / norm.map("eq", 0).map("where", 1, norm), axis)


@op("LRN")
def local_response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    SIZE.check(size, "its window")
    squares = padded(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * len(x.shape[2:])])
    steps = strides(squares.shape)
    sums = squares.apply(Strided((*x.shape, size), (*steps, steps[1]))).reduce("sum")
    return x / (sums.reshape(*x.shape) * (alpha / size) + bias).map("pow", beta)
