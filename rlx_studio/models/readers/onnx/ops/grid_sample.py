"""GridSample, over any number of spatial axes."""

import itertools
import math
from functools import reduce

from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Take
from rlx_studio.ir.types import DType, strides
from rlx_studio.models.readers.onnx.ops.table import op, require
from rlx_studio.models.readers.onnx.ops.views import narrowed
from rlx_studio.models.readers.onnx.tensors import cast, expanded

_CUBIC = -0.75


def _taps(place: Value, mode: str) -> list[tuple[Value, Value]]:
    """The samples along one axis that a place mixes, each with its weight."""
    if mode == "nearest":
        return [(place.map("round"), place.builder.constant(1))]
    below = place.map("floor")
    t = place - below
    if mode == "linear":
        return [(below, 1 - t), (below + 1, t)]
    near = [((_CUBIC + 2) * x - (_CUBIC + 3)) * x * x + 1 for x in (t, 1 - t)]
    far = [(((x - 5) * x + 8) * x - 4) * _CUBIC for x in (t + 1, 2 - t)]
    return [(below + (i - 1), x) for i, x in enumerate((far[0], *near, far[1]))]


def _reflected(index: Value, length: int, align_corners: int) -> Value:
    low, span = (0.0, length - 1) if align_corners else (-0.5, length)
    folded = (index - low).map("abs").map("remainder", max(2 * span, 1))
    return folded.map("min", 2 * span - folded) + low


@op("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    """A point of the grid names the last axis first, and runs from -1 to 1 along each."""
    mode = mode.removeprefix("bi")
    require("mode", mode, ("linear", "nearest", "cubic"))
    require("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    batch, channels, *lengths = x.shape
    points = grid.reshape(batch, 1, -1, len(lengths))
    axes = []
    for axis, (length, step) in enumerate(zip(lengths, strides(tuple(lengths)), strict=True)):
        unit = narrowed(points, 3, len(lengths) - 1 - axis, 1).reshape(batch, 1, -1) + 1
        place = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        if padding_mode == "reflection" and mode == "nearest":
            place = _reflected(place, length, align_corners)
        taps = []
        for index, weight in _taps(place, mode):
            own = (
                _reflected(index, length, align_corners) if padding_mode == "reflection" else index
            )
            inside = own.map("max", 0).map("min", length - 1)
            kept = (
                inside.map("eq", own).map("where", weight, 0) if padding_mode == "zeros" else weight
            )
            taps.append((cast(inside, DType.I32) * step, kept))
        axes.append(taps)
    rows, terms = x.reshape(batch, channels, math.prod(lengths)), list[Value]()
    for corner in itertools.product(*axes):
        offsets, weights = zip(*corner, strict=True)
        ids = expanded(reduce(Value.__add__, offsets), batch, channels, points.shape[2])
        terms.append(rows.apply(Take(), ids) * reduce(Value.__mul__, weights))
    return reduce(Value.__add__, terms).reshape(batch, channels, *grid.shape[1:-1])
