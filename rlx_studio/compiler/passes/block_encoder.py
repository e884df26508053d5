"""An encoder for GGUF's block formats that fits each scale to its values by least squares.

A group of values shares a scale, and in some formats an offset. The encoder tries a few ways to
spread the group over the levels, solves for the best scale of each, and keeps the closest.
"""

from typing import NamedTuple

import numpy as np

from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weight_layout import BLOCK_FIELDS

_CHUNK_VALUES = 1 << 16
"""Few enough to stay in a core's cache over all the tries."""

_STRETCHES = (0.0, -1.5, -1.1, -0.8, -0.5, -0.25, 0.25, 0.5, 0.8)
"""How many levels past the last one each try puts a group's extreme value."""


class _Grid(NamedTuple):
    """The levels of a format. Those that start at 0 have an offset as well as a scale."""

    low: int
    high: int
    group: int = 32


_GRIDS = {
    Format.Q8_0: _Grid(-127, 127),
    Format.Q6_K: _Grid(-32, 31, group=16),
    Format.Q5_K: _Grid(0, 31),
    Format.Q5_1: _Grid(0, 31),
    Format.Q5_0: _Grid(-16, 15),
    Format.Q4_K: _Grid(0, 15),
    Format.Q4_1: _Grid(0, 15),
    Format.Q4_0: _Grid(-8, 7),
}


def encode(values: Array, format: Format, importance: Array) -> Array:
    """The bytes of each row. `importance` weighs the squared error of each column."""
    rows = values.reshape(-1, values.shape[-1])
    step = max(1, _CHUNK_VALUES // rows.shape[1])
    chunks = [_blocks(rows[at : at + step], format, importance) for at in range(0, len(rows), step)]
    return np.concatenate(chunks).reshape(*values.shape[:-1], -1)


def _blocks(rows: Array, format: Format, importance: Array) -> Array:
    grid, count = _GRIDS[format], rows.size // format.block.values
    # With a group in each column, a sum over every group is a few long vector additions.
    x, weights = (
        np.ascontiguousarray(each.reshape(-1, grid.group).T, np.float32)
        for each in (rows, np.broadcast_to(importance, rows.shape))
    )
    in_superblocks = format.block.values > grid.group
    fitted = _fit_affine(x, weights, grid) if grid.low == 0 else _fit_scale(x, weights, grid)
    scale, offset = (each.reshape(count, -1) for each in fitted)
    if not in_superblocks:
        scale, offset = scale.astype("<f2"), offset.astype("<f2")
        fields = {"scale": scale, "head": np.hstack([scale, offset])}
    elif grid.low:
        unit, codes = _in_units(scale, 127)
        fields, scale = {"scale": unit, "group_scales": codes.astype(np.int8)}, unit * codes
    else:
        (unit, codes), (depth, depths) = (
            _in_units(scale.clip(0), 63),
            _in_units(-offset.clip(max=0), 63),
        )
        halves = np.hstack([unit, depth]).view(np.uint8)
        fields = {"head": np.hstack([halves, _six_bit_pairs(codes, depths)])}
        scale, offset = unit * codes, -depth * depths
    levels = _levels(x - offset.ravel(), _ratio(1, scale.ravel().astype(np.float32)), grid)
    fields |= _level_fields(levels.T.reshape(count, -1), format)
    return np.hstack([fields[name].view(np.uint8) for name in BLOCK_FIELDS[format]])


def _fit_scale(x: Array, weights: Array, grid: _Grid) -> tuple[Array, Array]:
    least, most = x.min(0), x.max(0)
    per_peak = _ratio(1, np.where(most > -least, most, least))
    weighted, best, explained = weights * x, np.zeros_like(most), np.zeros_like(most)
    for stretch in _STRETCHES:
        levels = _levels(x, (grid.low - stretch) * per_peak, grid)
        along = _dot(weighted, levels)
        scale = _ratio(along, _dot(weights * levels, levels))
        best = np.where(scale * along > explained, scale, best)
        explained = np.maximum(scale * along, explained)
    return best, np.zeros_like(best)


def _fit_affine(x: Array, weights: Array, grid: _Grid) -> tuple[Array, Array]:
    total, least = weights.sum(0), x.min(0).clip(max=0)
    above, per_range = x - least, _ratio(1, x.max(0) - least)
    mean = _dot(weights, x) / total
    weighted = weights * (x - mean)
    best, offset, explained = (mean - least) / grid.high, least, np.zeros_like(mean)
    for stretch in _STRETCHES:
        levels = _levels(above, (grid.high + stretch) * per_range, grid)
        centre = _dot(weights, levels) / total
        levels -= centre
        along = _dot(weighted, levels)
        scale = _ratio(along, _dot(weights * levels, levels))
        closer = scale * along > explained
        best, offset = np.where(closer, (scale, mean - scale * centre), (best, offset))
        explained = np.maximum(scale * along, explained)
    return best, offset


def _levels(x: Array, per_scale: Array, grid: _Grid) -> Array:
    levels: Array = x * per_scale
    return np.rint(levels, out=levels).clip(grid.low, grid.high, out=levels)


def _dot(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", a, b))


def _ratio(a: Array | float, b: Array) -> Array:
    """Zero where `b` all but is."""
    return np.asarray(a / np.where(np.abs(b) > 1e-30, b, np.float32(np.inf)))


def _in_units(scales: Array, largest: int) -> tuple[Array, Array]:
    """A superblock keeps its groups' scales as small whole multiples of one f16."""
    unit = (np.abs(scales).max(1, keepdims=True) / largest).astype("<f2")
    return unit, np.rint(_ratio(scales, unit.astype(np.float32))).clip(-largest, largest)


def _six_bit_pairs(scales: Array, minima: Array) -> Array:
    """The last four groups keep the top two bits of theirs above those of the first four."""
    both = np.stack([scales, minima], axis=1).astype(np.uint8)
    early, late = both[..., :4], both[..., 4:]
    joined = (early | (late >> 4 << 6)).reshape(-1, 8)
    return np.hstack([joined, (late[:, 0] & 15) | (late[:, 1] << 4)])


def _level_fields(levels: Array, format: Format) -> dict[str, Array]:
    if format is Format.Q8_0:
        return {"quants": levels.astype(np.int8, order="C")}
    codes = (levels - _GRIDS[format].low).astype(np.uint8, order="C")
    match format:
        case Format.Q6_K:
            run, top = 64, _interleaved(codes >> 4, 2, 32)
        case Format.Q5_K | Format.Q4_K:
            run, top = 32, _interleaved(codes >> 4, 1, 32)
        case _:
            run, top = 16, np.packbits(codes >> 4, axis=1, bitorder="little")
    return {"quants": _interleaved(codes & 15, 4, run), "top_bits": top}


def _interleaved(codes: Array, bits: int, run: int) -> Array:
    """Codes that are `run` apart share a byte, the first of them in its lowest bits."""
    runs = codes.reshape(len(codes), -1, 8 // bits, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return np.asarray(np.bitwise_or.reduce(runs << shifts, axis=2)).reshape(len(codes), -1)
