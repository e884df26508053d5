"""Layout and shape ops, which rearrange a tensor or ask for its shape."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.types import Array, broadcast, resized
from rlx_studio.limits import HOST_VALUES
from rlx_studio.models.readers.onnx.ops.table import Known, OpContext, axes_of, axis_of, op, require
from rlx_studio.models.readers.onnx.ops.views import narrowed, padded, picked
from rlx_studio.models.readers.onnx.tensors import (
    Tensor,
    expanded,
    host_type,
    lift,
    numpy_type,
    permuted,
    reshaped,
)


@op("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@op("Size")
def size_of(x: Tensor) -> Array:
    return np.array(math.prod(x.shape), np.int64)


@op("Reshape")
def reshape(x: Value, shape: Known, *, allowzero: int = 0) -> Value:
    lengths = (x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape.tolist()))
    result = x.reshape(*lengths)
    return x if result.shape == x.shape else result


@op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return reshaped(x, math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: Value, axes: Known | None = None) -> Value:
    dropped = axes_of(axes, len(x.shape))
    kept = (n for i, n in enumerate(x.shape) if i not in dropped or (axes is None and n > 1))
    return reshaped(x, *kept)


@op("Unsqueeze")
def unsqueeze(x: Value, axes: Known) -> Value:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, len(shape) + axes.size)):
        shape.insert(axis, 1)
    return reshaped(x, *shape)


@op("Transpose")
def transpose(x: Value, *, perm: Sequence[int] = ()) -> Value:
    return permuted(x, *(perm or reversed(range(len(x.shape)))))


@op("Expand")
def expand(x: Value, shape: Known) -> Value:
    return expanded(x, *broadcast(x.shape, tuple(shape.tolist())))


@op("Tile")
def tile(x: Value, repeats: Known) -> Value:
    pairs = list(zip(repeats.tolist(), x.shape, strict=True))
    apart = x.reshape(*(n for _, length in pairs for n in (1, length)))
    copies = expanded(apart, *(n for pair in pairs for n in pair))
    return copies.reshape(*map(math.prod, pairs))


@op("Concat")
def concat(*tensors: Tensor, axis: int, context: OpContext) -> Value:
    filled = [x for x in tensors if 0 not in x.shape] or tensors
    parts = [lift(context.builder, x) for x in filled]
    return context.builder.concat(parts, axis) if parts[1:] else parts[0]


@op("Split")
def split(
    x: Value, split: Known | None = None, *, axis: int = 0, num_outputs: int = 0, context: OpContext
) -> list[Tensor]:
    axis = axis_of(axis, len(x.shape))
    total, each = x.shape[axis], math.ceil(x.shape[axis] / context.outputs)
    even = [max(0, min(each, total - i * each)) for i in range(context.outputs)]
    lengths = even if split is None else split.tolist()
    if sum(lengths) != total:
        raise StudioError(f"parts of {lengths} do not make a length of {total}")
    spans = zip(accumulate(lengths, initial=0), lengths, strict=False)
    return [
        narrowed(x, axis, start, n) if n else _empty(x, resized(x.shape, axis, 0))
        for start, n in spans
    ]


@op("Slice")
def slice_(
    x: Value, starts: Known, ends: Known, axes: Known | None = None, steps: Known | None = None
) -> Tensor:
    along = axes_of(np.arange(starts.size) if axes is None else axes, len(x.shape))
    hops = np.ones_like(starts) if steps is None else steps
    kept = [range(length) for length in x.shape]
    for axis, start, end, hop in zip(
        along, *(y.tolist() for y in (starts, ends, hops)), strict=True
    ):
        kept[axis] = kept[axis][max(start, -x.shape[axis]) : end : hop]
    if not all(kept):
        return _empty(x, [len(ids) for ids in kept])
    for axis in along:
        HOST_VALUES.check(len(span := kept[axis]), "its list of indices")
        x = picked(x, axis, np.arange(span.start, span.stop, span.step))
    return x


@op("Pad")
def pad(
    x: Value,
    pads: Known,
    value: Known | None = None,
    axes: Known | None = None,
    *,
    mode: str = "constant",
) -> Value:
    require("mode", mode, ("constant", "edge", "reflect", "wrap"))
    widths = [(0, 0)] * len(x.shape)
    for axis, pair in zip(axes_of(axes, len(x.shape)), pads.reshape(2, -1).T.tolist(), strict=True):
        widths[axis] = tuple(pair)
    if mode == "constant":
        return padded(x, widths, value.item() if value is not None and value.size else 0)
    x = padded(x, [(min(before, 0), min(after, 0)) for before, after in widths])
    for axis, pair in enumerate(np.maximum(widths, 0)):
        HOST_VALUES.check(x.shape[axis] + sum(pair.tolist()), "its list of indices")
        x = picked(x, axis, np.pad(np.arange(x.shape[axis]), pair, mode))  # type: ignore[call-overload]
    return x


@op("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = (x.builder.add(Iota(length)) for length in x.shape[-2:])
    diagonal = rows.reshape(-1, 1) + k.reshape() if k else rows.reshape(-1, 1)
    return (diagonal <= columns if upper else columns <= diagonal).map("where", x, 0)


@op("EyeLike")
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0, context: OpContext) -> Array:
    HOST_VALUES.check(math.prod(x.shape), "its result")
    rows, columns = x.shape
    return np.eye(rows, columns, k, numpy_type(dtype) if dtype else context.types[0])


@op("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require("mode", mode, ("DCR", "CRD"))
    batch, _, height, width = x.shape
    if mode == "DCR":
        y = x.reshape(batch, blocksize, blocksize, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(batch, -1, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(batch, -1, height * blocksize, width * blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require("mode", mode, ("DCR", "CRD"))
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(*order).reshape(batch, -1, rows, columns)


def _empty(like: Value, shape: Sequence[int]) -> Array:
    """A graph holds no empty tensors, but one that is known can still be concatenated."""
    return np.empty(shape, host_type(like))
