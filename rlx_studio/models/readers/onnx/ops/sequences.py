"""Sequences of tensors. Their lengths and positions are known, so no graph holds one."""

from collections.abc import Sequence

import numpy as np
import onnx

from rlx_studio.ir.builder import Builder
from rlx_studio.ir.types import Array
from rlx_studio.models.readers.onnx.ops.table import Known, OpContext, axis_of, op
from rlx_studio.models.readers.onnx.ops.views import narrowed
from rlx_studio.models.readers.onnx.tensors import (
    Tensor,
    TensorList,
    Typed,
    lift,
    numpy_type,
    reshaped,
)


def unstacked(builder: Builder, x: Typed, axis: int) -> list[Typed]:
    axis = axis_of(axis, len(shape := x.tensor.shape))
    rest = (*shape[:axis], *shape[axis + 1 :])
    return [_shaped(builder, part, rest) for part in _parts(builder, x, axis, [1] * shape[axis])]


def stacked(builder: Builder, items: Sequence[Typed], axis: int) -> Typed:
    axis = axis_of(axis, len(shape := items[0].tensor.shape) + 1)
    widened = [_shaped(builder, x, (*shape[:axis], 1, *shape[axis:])) for x in items]
    return _joined(builder, widened, axis)


def _shaped(builder: Builder, x: Typed, shape: Sequence[int]) -> Typed:
    if isinstance(x.tensor, np.ndarray):
        return x._replace(tensor=x.tensor.reshape(shape))
    return x._replace(tensor=reshaped(lift(builder, x.tensor), *shape))


def _parts(builder: Builder, x: Typed, axis: int, lengths: Sequence[int]) -> list[Typed]:
    starts = np.cumsum([0, *lengths]).tolist()
    if starts.pop() != x.tensor.shape[axis]:
        raise ValueError(f"parts of {lengths} do not make a length of {x.tensor.shape[axis]}")
    if isinstance(x.tensor, np.ndarray):
        return list(map(Typed.of, np.split(x.tensor, starts[1:], axis)))
    whole = lift(builder, x.tensor)
    spans = zip(starts, lengths, strict=True)
    return [Typed(narrowed(whole, axis, *span), x.dtype) for span in spans]


def _joined(builder: Builder, items: Sequence[Typed], axis: int) -> Typed:
    arrays = [x.tensor for x in items if isinstance(x.tensor, np.ndarray)]
    if len(arrays) == len(items):
        return Typed.of(np.concatenate(arrays, axis))
    parts = [lift(builder, x.tensor) for x in items if 0 not in x.tensor.shape]
    return Typed(builder.concat(parts, axis) if parts[1:] else parts[0], items[0].dtype)


def _sequence(items: Sequence[Typed], context: OpContext) -> Typed:
    return Typed(TensorList(tuple(items)), np.dtype(context.types[0]))


@op("SequenceEmpty")
def empty(*, dtype: int = onnx.TensorProto.FLOAT) -> Typed:
    return Typed(TensorList(()), numpy_type(dtype))


@op("SequenceConstruct")
def construct(*tensors: Tensor, context: OpContext) -> Typed:
    return _sequence([Typed.of(x, context.types[0]) for x in tensors], context)


@op("SplitToSequence")
def split(
    x: Tensor, split: Known | None = None, *, axis: int = 0, keepdims: int = 1, context: OpContext
) -> Typed:
    whole, axis = Typed.of(x, context.types[0]), axis_of(axis, len(x.shape))
    if split is None and not keepdims:
        return _sequence(unstacked(context.builder, whole, axis), context)
    total, lengths = x.shape[axis], 1 if split is None else split.tolist()
    if isinstance(lengths, int):
        lengths = [min(lengths, total - start) for start in range(0, total, lengths)]
    return _sequence(_parts(context.builder, whole, axis, lengths), context)


@op("SequenceAt")
def at(sequence: TensorList, position: Known) -> Typed:
    return sequence.items[int(position.item())]


@op("SequenceLength")
def length(sequence: TensorList) -> Array:
    return np.array(len(sequence.items), np.int64)


@op("SequenceInsert")
def insert(
    sequence: TensorList, x: Tensor, position: Known | None = None, *, context: OpContext
) -> Typed:
    items = list(sequence.items)
    items.insert(len(items) if position is None else position.item(), Typed.of(x, context.types[1]))
    return _sequence(items, context)


@op("SequenceErase")
def erase(sequence: TensorList, position: Known | None = None, *, context: OpContext) -> Typed:
    items = list(sequence.items)
    del items[-1 if position is None else position.item()]
    return _sequence(items, context)


@op("ConcatFromSequence")
def concat(sequence: TensorList, *, axis: int, new_axis: int = 0, context: OpContext) -> Typed:
    return (stacked if new_axis else _joined)(context.builder, sequence.items, axis)
