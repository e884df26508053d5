"""View helpers that several ops share. They need no launch wherever a view suffices."""

import math
from collections.abc import Sequence

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Gather, Pad, Strided
from rlx_studio.ir.types import Array, strides
from rlx_studio.models.readers.onnx.tensors import UnsupportedError, lift, permuted, reshaped


def moved(x: Value, sources: Sequence[int], start: int) -> Value:
    """With these axes side by side, the first of them at `start`."""
    order = [axis for axis in range(len(x.shape)) if axis not in sources]
    order[start:start] = sources
    return permuted(x, *order)


def to_last(x: Value, axis: int) -> Value:
    return moved(x, [axis], len(x.shape) - 1)


def from_last(x: Value, axis: int) -> Value:
    return moved(x, [len(x.shape) - 1], axis)


def swapped(x: Value) -> Value:
    return to_last(x, len(x.shape) - 2)


def flattened(x: Value, axis: int) -> Value:
    """With the axes from this one on merged."""
    return reshaped(x, *x.shape[:axis], math.prod(x.shape[axis:]))


def narrowed(x: Value, axis: int, start: int, length: int) -> Value:
    if length < 1:
        raise UnsupportedError("computing with an empty tensor")
    return x if (start, length) == (0, x.shape[axis]) else x.narrow(axis, start, length)


def padded(x: Value, widths: Sequence[tuple[int, int]], value: float = 0) -> Value:
    """A negative width crops."""
    grown = tuple((max(before, 0), max(after, 0)) for before, after in widths)
    if any(map(any, grown)):
        x = x.apply(Pad(grown, value))
    for axis, (before, after) in enumerate(widths):
        x = narrowed(x, axis, -min(before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    return x


def gathered(x: Value, axis: int, ids: Value) -> Value:
    found = moved(x, [axis], 0).apply(Gather(), ids)
    return moved(found, range(len(ids.shape)), axis)


def in_range(ids: Array, length: int | Array) -> Array:
    """Known indices, counted from the front."""
    if (outside := ids[(ids < -length) | (ids >= length)]).size:
        raise StudioError(f"index {outside[0]} is out of range for a length of {length}")
    return np.asarray(ids.astype(np.int64) % length)


def picked(x: Value, axis: int, ids: Array) -> Value:
    """`np.take`, at indices that are known."""
    length, step = x.shape[axis], strides(x.shape)[axis]
    ids = in_range(ids, length)
    shape, first = (*x.shape[:axis], *ids.shape, *x.shape[axis + 1 :]), int(ids.flat[0])
    if np.array_equal(ids.ravel(), np.arange(first, first + ids.size)):
        return reshaped(narrowed(x, axis, first, ids.size), *shape)
    repeats = ids.size // length if ids.size % length == 0 else 1
    for grid in (ids, ids.reshape(-1, repeats)):
        if (hops := _hops(grid)) is not None:
            walk = list(strides(x.shape))
            walk[axis : axis + 1] = [hop * step for hop in hops]
            lengths = (*x.shape[:axis], *grid.shape, *x.shape[axis + 1 :])
            return reshaped(x.apply(Strided(lengths, tuple(walk), first * step)), *shape)
    return gathered(x, axis, lift(x.builder, ids, "indices"))


def _hops(ids: Array) -> list[int] | None:
    """What each axis adds to the index, if that is all there is to them and none goes back."""
    hops = []
    for axis in range(ids.ndim):
        differences = np.diff(ids, axis=axis)
        hops.append(int(differences.flat[0]) if differences.size else 0)
        if hops[-1] < 0 or (differences != hops[-1]).any():
            return None
    return hops
