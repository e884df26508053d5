"""Image grids: convolution, pooling, windows, and conversion to and from tokens."""

import math

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.specs import Grid
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Pad
from rlx_studio.ir.spatial import Conv, Pool


def grid_of(image: Value) -> Grid:
    return image.shape[2], image.shape[3]


def as_tokens(image: Value) -> Value:
    return image.reshape(*image.shape[:2], -1).transpose(0, 2, 1)


def as_image(tokens: Value, grid: Grid) -> Value:
    return tokens.transpose(0, 2, 1).reshape(tokens.shape[0], -1, *grid)


def conv(
    emit: Emit,
    image: Value,
    key: str,
    channels: int,
    name: str,
    *,
    size: Grid = (1, 1),
    stride: Grid = (1, 1),
    padding: Grid = (0, 0),
    bias: bool = True,
) -> Value:
    params = [emit.load_param(f"{key}.weight", shape=(channels, image.shape[1], *size))]
    if bias:
        params.append(emit.load_param(f"{key}.bias", shape=(channels,)))
    return image.apply(Conv(stride, tuple((n, n) for n in padding)), *params, name=name)


def max_pool(tokens: Value, grid: Grid, side: int, name: str) -> Value:
    """The largest of each square. Rows and columns that fill no square are dropped."""
    square = (side, side)
    return as_tokens(as_image(tokens, grid).apply(Pool("max", square, square), name=name))


def into_windows(tokens: Value, grid: Grid, side: int) -> Value:
    """`[B * windows, side * side, C]`. Zeros fill the windows that overhang the grid."""
    batch, _, width = tokens.shape
    x = tokens.reshape(batch, *grid, width)
    if any(overhang := [-length % side for length in grid]):
        x = x.apply(Pad(((0, 0), *((0, n) for n in overhang), (0, 0))), name="pad")
    x = x.reshape(batch, x.shape[1] // side, side, -1, side, width)
    return x.transpose(0, 1, 3, 2, 4, 5, name="windows").reshape(-1, side * side, width)


def from_windows(windows: Value, grid: Grid, side: int) -> Value:
    """The inverse of `into_windows`."""
    width = windows.shape[-1]
    down, across = (math.ceil(length / side) for length in grid)
    x = windows.reshape(-1, down, across, side, side, width)
    x = x.transpose(0, 1, 3, 2, 4, 5, name="unwindow")
    x = x.reshape(-1, down * side, across * side, width)
    for axis, length in enumerate(grid, start=1):
        if x.shape[axis] > length:
            x = x.narrow(axis, 0, length, name="crop")
    return x.reshape(-1, math.prod(grid), width)
