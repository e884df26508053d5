"""Gathers and scatters. Indices that are known are resolved on the host."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Input, Iota, Param
from rlx_studio.ir.primitives import View
from rlx_studio.ir.quantised import OnLoad
from rlx_studio.ir.types import Array, Dims, DType, strides
from rlx_studio.models.readers.onnx.ops.matmul import row_products
from rlx_studio.models.readers.onnx.ops.table import Known, OpContext, axis_of, op, require
from rlx_studio.models.readers.onnx.ops.views import from_last, gathered, in_range, picked, swapped
from rlx_studio.models.readers.onnx.tensors import LARGEST, Tensor, cast, expanded, lift

Ids = Array | Value


@op("Gather")
def gather(x: Value, ids: Tensor, *, axis: int = 0, context: OpContext) -> Value:
    axis = axis_of(axis, len(x.shape))
    # An embedding's ids are checked against its table before a run, and are seldom negative.
    is_embedding = isinstance(x.op, Param | OnLoad) and axis == 0 and not context.negative_ids
    if is_embedding and isinstance(ids, Value) and _is_input(ids):
        return gathered(x, axis, ids)
    return _take(x, axis, _from_the_front(_ids(x, ids), x.shape[axis]))


@op("GatherElements")
def gather_elements(x: Value, ids: Tensor, *, axis: int = 0) -> Value:
    return _take(x.reshape(-1), 0, _element_offsets(x, _ids(x, ids), axis))


@op("GatherND")
def gather_nd(x: Value, ids: Tensor, *, batch_dims: int = 0) -> Value:
    rows = x.reshape(-1, *x.shape[batch_dims + ids.shape[-1] :])
    return _take(rows, 0, _row_offsets(x, _ids(x, ids), batch_dims))


@op("Scatter", "ScatterElements")
def scatter_elements(
    x: Value, ids: Tensor, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(x, _element_offsets(x, _ids(x, ids), axis), updates, reduction)


@op("ScatterND")
def scatter_nd(x: Value, ids: Tensor, updates: Value, *, reduction: str = "none") -> Value:
    return _scatter(x, _row_offsets(x, _ids(x, ids), 0), updates, reduction)


@op("OneHot")
def one_hot(ids: Value, depth: Known, values: Value, *, axis: int = -1) -> Value:
    length = int(depth.item())
    places = _from_the_front(cast(ids, DType.I32), length).reshape(*ids.shape, 1)
    hits = lift(ids.builder, places).map("eq", ids.builder.add(Iota(length)))
    chosen = hits.map("where", values.narrow(0, 1, 1), values.narrow(0, 0, 1))
    return from_last(chosen, axis_of(axis, len(chosen.shape)))


@op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    times = x.builder.add(Iota(x.shape[time_axis])).reshape(
        -1, *[1] * len(x.shape[time_axis + 1 :])
    )
    ends = lengths.reshape(-1, *[1] * len(x.shape[batch_axis + 1 :]))
    sources = times.map("lt", ends).map("where", ends - 1 - times, times)
    return gather_elements(x, expanded(sources, *x.shape), axis=time_axis)


def _scatter(x: Value, offsets: Ids, updates: Value, reduction: str) -> Value:
    """Each row looks for its update, since a kernel writes only to its own place."""
    require("reduction", reduction, ("none",) if x.type.dtype is DType.BOOL else ("none", "add"))
    builder, count = x.builder, math.prod(offsets.shape)
    updates = updates.reshape(count, -1)
    rows = x.reshape(-1, updates.shape[1])
    length = rows.shape[0]
    if isinstance(offsets, np.ndarray) and reduction == "none":
        sources = np.arange(length)
        sources[offsets.ravel()] = length + np.arange(count)
        return picked(builder.concat([rows, updates], 0), 0, sources).reshape(*x.shape)
    own = builder.add(Iota(length)).reshape(length, 1)
    hits = own.map("eq", lift(builder, offsets).reshape(count))
    if reduction == "add":
        return x + _sums_where(cast(hits, x.type.dtype), swapped(updates)).reshape(*x.shape)
    last = hits.map("where", builder.add(Iota(count)), -1).reduce("max")
    found = gathered(updates, 0, last.map("max", 0).reshape(length))
    return last.map("lt", 0).map("where", rows, found).reshape(*x.shape)


def _sums_where(hits: Value, values: Value) -> Value:
    """As a product, with what is not finite counted apart: 0 times that is NaN. A NaN counts as
    both infinities."""
    if values.type.dtype is DType.I32:
        return row_products(hits, values)
    sums = hits.matmul(values.map("abs").map("le", LARGEST).map("where", values, 0))
    for sign in (1, -1):
        beyond = cast((values * sign).map("le", LARGEST).map("not"), DType.F32)
        sums = hits.matmul(beyond).map("eq", 0).map("where", sums, sums + sign * math.inf)
    return sums


def _element_offsets(x: Value, ids: Ids, axis: int) -> Ids:
    axis = axis_of(axis, len(x.shape))
    coordinates: list[Ids] = list(np.indices(ids.shape, sparse=True))
    coordinates[axis] = ids
    return _offsets(x, coordinates, ids.shape)


def _row_offsets(x: Value, ids: Ids, batch_dims: int) -> Ids:
    shape = ids.shape[:-1]
    coordinates: list[Ids] = list(np.indices(shape, sparse=True)[:batch_dims])
    for i in range(ids.shape[-1]):
        column = ids.narrow(-1, i, 1).reshape(*shape) if isinstance(ids, Value) else ids[..., i]
        coordinates.append(column)
    return _offsets(x, coordinates, shape)


def _offsets(x: Value, coordinates: Sequence[Ids], shape: Dims) -> Ids:
    """Row-major offsets into as many of x's first axes as there are coordinates."""
    lengths = x.shape[: len(coordinates)]
    known, terms = np.zeros((), np.int64), []
    for ids, length, step in zip(coordinates, lengths, strides(lengths), strict=True):
        ids = _from_the_front(ids, length)
        if isinstance(ids, Value):
            terms.append(ids * step)
        else:
            known = known + ids * step
    if not terms:
        return np.broadcast_to(known, shape)
    return expanded(reduce(Value.__add__, terms, lift(x.builder, np.asarray(known))), *shape)


def _take(x: Value, axis: int, ids: Ids) -> Value:
    return gathered(x, axis, ids) if isinstance(ids, Value) else picked(x, axis, ids)


def _ids(x: Value, ids: Tensor) -> Ids:
    return ids if isinstance(ids, np.ndarray) else lift(x.builder, ids)


def _from_the_front(ids: Ids, length: int) -> Ids:
    if isinstance(ids, Value):
        return ids.map("lt", 0).map("where", ids + length, ids)
    return in_range(ids, length)


def _is_input(x: Value) -> bool:
    return _is_input(x.operands[0]) if isinstance(x.op, View) else isinstance(x.op, Input)
