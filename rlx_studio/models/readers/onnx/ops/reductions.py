"""Reductions, rankings and running sums."""

from collections.abc import Callable

import numpy as np

from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import TopK
from rlx_studio.ir.types import DType
from rlx_studio.models.readers.integers import order_reversed, row_mean
from rlx_studio.models.readers.onnx.ops.spatial import global_pool
from rlx_studio.models.readers.onnx.ops.table import Known, axes_of, axis_of, op, ops
from rlx_studio.models.readers.onnx.ops.views import (
    flattened,
    from_last,
    moved,
    padded,
    picked,
    to_last,
)
from rlx_studio.models.readers.onnx.tensors import LARGEST, UnsupportedError, cast, reshaped


def _reducing(rows: Callable[[Value], Value], *, integers: bool = True) -> Callable[..., Value]:
    def reduce(
        x: Value, axes: Known | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        if x.type.dtype is not DType.F32 and not integers:
            raise UnsupportedError("roots and logarithms of integers")
        rank = len(x.shape)
        along = [] if axes is None else sorted(set(axes_of(axes, rank)))
        along = along if along or noop_with_empty_axes else list(range(rank))
        start = rank - len(along)
        if rows is row_mean and along == [2, 3] and rank == 4 and x.type.dtype is DType.F32:
            result = global_pool(x, "mean")  # As torch exports AdaptiveAvgPool2d(1).
        else:
            result = rows(flattened(moved(_numbers(x), along, start), start))
        shape = (
            1 if i in along else n for i, n in enumerate(x.shape) if keepdims or i not in along
        )
        return reshaped(cast(result, x.type.dtype), *shape)

    return reduce


def _numbers(x: Value) -> Value:
    return cast(x, DType.I32) if x.type.dtype is DType.BOOL else x


def _product(x: Value) -> Value:
    while (length := x.shape[-1]) > 1:
        half = (length + 1) // 2
        x = padded(x, [*[(0, 0)] * (len(x.shape) - 1), (0, length % 2)], 1)
        x = x.narrow(-1, 0, half) * x.narrow(-1, half, half)
    return x


def _log_sum_exp(x: Value) -> Value:
    peak = x.reduce("max").map("max", -LARGEST).map("min", LARGEST)
    return (x - peak).map("exp").reduce("sum").map("log") + peak


ops(
    ReduceSum=_reducing(lambda x: x.reduce("sum")),
    ReduceMean=_reducing(row_mean),
    ReduceMax=_reducing(lambda x: x.reduce("max")),
    ReduceMin=_reducing(lambda x: order_reversed(order_reversed(x).reduce("max"))),
    ReduceProd=_reducing(_product),
    ReduceL1=_reducing(lambda x: x.map("abs").reduce("sum")),
    ReduceL2=_reducing(lambda x: (x * x).reduce("sum").map("sqrt"), integers=False),
    ReduceSumSquare=_reducing(lambda x: (x * x).reduce("sum")),
    ReduceLogSum=_reducing(lambda x: x.reduce("sum").map("log"), integers=False),
    ReduceLogSumExp=_reducing(_log_sum_exp, integers=False),
)


def _ranking(rows: Value, count: int, largest: int) -> Value:
    scores = _numbers(rows)
    return (scores if largest else order_reversed(scores)).apply(TopK(count))


def _finding(largest: bool) -> Callable[..., Value]:
    def find(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        axis = axis_of(axis, len(x.shape))
        rows, last = to_last(x, axis), x.shape[axis] - 1
        if select_last_index:
            backwards = picked(rows, len(x.shape) - 1, np.arange(last, -1, -1))
            index = _ranking(backwards, 1, largest).map("neg") + last
        else:
            index = _ranking(rows, 1, largest)
        kept = (1,) if keepdims else ()
        return reshaped(index, *x.shape[:axis], *kept, *x.shape[axis + 1 :])

    return find


ops(ArgMax=_finding(largest=True), ArgMin=_finding(largest=False))


@op("TopK")
def top_k(x: Value, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    axis = axis_of(axis, len(x.shape))
    rows = to_last(x, axis)
    ids = _ranking(rows, k.item(), largest)
    return [from_last(rows.take(ids), axis), from_last(ids, axis)]


@op("CumSum")
def cumulative_sum(x: Value, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Value:
    """Each round doubles how far back the sums reach."""
    along = axis_of(axis.item(), len(x.shape))
    sums, length = to_last(x, along), x.shape[along]

    def shifted(rows: Value, by: int) -> Value:
        margins = [*[(0, 0)] * (len(x.shape) - 1), (0, by) if reverse else (by, 0)]
        return padded(rows, margins, 0).narrow(-1, by if reverse else 0, length)

    sums = shifted(sums, 1) if exclusive else sums
    for power in range((length - 1).bit_length()):
        sums = sums + shifted(sums, 1 << power)
    return from_last(sums, along)
