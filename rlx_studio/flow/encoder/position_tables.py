"""Position tables that depend on the input's size. The host computes them, when a device asks."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.specs import Grid
from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.types import Array, Dims
from rlx_studio.ir.weights import Weight

_CUBIC = -0.75
"""The free parameter of cubic convolution, as PyTorch sets it."""


@dataclass(frozen=True)
class Computed(Weight):
    """A function of other weights and plain values. To pickle, it must be a top-level one."""

    function: Callable[..., Array]
    arguments: tuple[Hashable, ...]

    def load(self) -> Array:
        values = (x.load().astype(float) if isinstance(x, Weight) else x for x in self.arguments)
        return np.asarray(self.function(*values), np.float32, order="C").reshape(self.shape)


def computed(
    emit: Emit, name: str, shape: Dims, function: Callable[..., Array], *arguments: Hashable
) -> Value:
    return emit.module.add(Param(Computed(name, shape, function, arguments)))


def resized(table: Array, old: Grid, new: Grid, kept: int = 0) -> Array:
    """A table with a row for each cell of a grid, after `kept` others, resized bicubically."""
    rows = table.reshape(-1, table.shape[-1])
    down, across = map(_bicubic, old, new)
    cells = across @ np.tensordot(down, rows[kept:].reshape(*old, -1), axes=1)
    return np.concatenate([rows[:kept], cells.reshape(-1, rows.shape[1])])


def tiled(table: Array, old: Grid, new: Grid) -> Array:
    """A table with a row for each cell of a grid, repeated until it covers another."""
    rows, columns = np.indices(new).reshape(2, -1)
    return np.asarray(table.reshape(*old, -1)[rows % old[0], columns % old[1]])


def by_distance(table: Array) -> Array:
    """`[query, key, D]`, from a row for each difference of their places, the lowest first."""
    places = np.arange((len(table) + 1) // 2)
    return np.asarray(table[places[:, None] - places + places[-1]])


def frequencies(width: int, theta: float) -> Array:
    """How far each pair of `width` values turns from one position to the next."""
    return np.asarray(theta ** -(np.arange(0, width, 2) / width))


def grid_rope(
    emit: Emit, grid: Grid, head_dim: int, theta: float, step: float = 1.0
) -> tuple[Value, Value]:
    """Half of a head turns with the column, and half with the row. Cells lie `step` apart."""
    shape, size = (grid[0] * grid[1], head_dim // 2), "x".join(map(str, grid))
    cos, sin = (
        computed(emit, f"rope.{size}.{name}", shape, _grid_wave, wave, grid, head_dim, theta, step)
        for name, wave in (("cos", np.cos), ("sin", np.sin))
    )
    return cos, sin


def _grid_wave(wave: np.ufunc, grid: Grid, head_dim: int, theta: float, step: float) -> Array:
    places = step * np.indices(grid).reshape(2, -1)[::-1].T
    return np.asarray(wave(places[..., None] * frequencies(head_dim // 2, theta)))


def _bicubic(old: int, new: int) -> Array:
    """The `[new, old]` matrix that resamples one axis. Samples are the centres of their cells."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(centres - taps)
    near = np.polyval([_CUBIC + 2, -_CUBIC - 3, 0, 1], distance)
    far = _CUBIC * np.polyval([1, -5, 8, -4], distance)
    matrix = np.zeros((new, old))
    cells = (np.arange(new)[:, None], taps.clip(0, old - 1))
    np.add.at(matrix, cells, np.where(distance <= 1, near, far))
    return matrix
