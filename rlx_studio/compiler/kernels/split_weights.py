"""Splitting a matmul by its weights' rows, where they pass the binding limit. The kernel stays
fused: every piece has the whole prologue and epilogue."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from rlx_studio.compiler.kernels.substage import Span, restricted
from rlx_studio.ir.index import Index
from rlx_studio.ir.kernel import Kernel, MatMulStage, loads
from rlx_studio.ir.types import BufferType, Dims, resized

_ROW_MULTIPLE = 64
"""Pieces hold a multiple of this many rows where they can, which keeps their results aligned."""


class WeightSplit(NamedTuple):
    kernel: Kernel
    rows: dict[int, range]
    """For each binding that is cut, the rows that this piece binds: of each matrix, in a stack."""


def row_spans(rows: int, nbytes: int, limit: int) -> list[range]:
    size = max(1, rows * limit // nbytes)
    size -= size % _ROW_MULTIPLE if size > _ROW_MULTIPLE else 0
    return [range(start, min(start + size, rows)) for start in range(0, rows, size)]


@lru_cache(1024)
def pieces_within(kernel: Kernel, limit: int) -> list[WeightSplit]:
    cuts = {
        number: _cut(kernel, stage, slots, limit)
        for number, stage in enumerate(kernel.branches)
        if isinstance(stage, MatMulStage) and (slots := set(_oversized(kernel, stage, limit)))
    }
    if not cuts:
        return [WeightSplit(kernel, {})]
    pieces = []
    for turn in range(max(map(len, cuts.values()))):
        branches = [
            x for number, x in enumerate(kernel.branches) if number not in cuts and not turn
        ]
        bindings, rows = list(kernel.bindings), dict[int, range]()
        for parts in cuts.values():
            stage, spans = parts[min(turn, len(parts) - 1)]
            if turn < len(parts):
                branches.append(stage)
            rows |= spans
        for slot, span in rows.items():
            held = bindings[slot].type
            shape = resized(held.shape, len(held.shape) - 2, len(span))
            bindings[slot] = bindings[slot]._replace(type=BufferType(shape, held.format))
        pieces.append(
            WeightSplit(replace(kernel, bindings=tuple(bindings), branches=tuple(branches)), rows)
        )
    return pieces


def _oversized(kernel: Kernel, stage: MatMulStage, limit: int) -> Iterator[int]:
    """The stage's weights that are too large, and that have one row, or a pair, for each `n`."""
    for load in loads(*stage.rights):
        name, held, _ = kernel.bindings[load.binding]
        if name.startswith("w") and held.nbytes > limit and len(held.shape) in (2, 3):
            _, row, _ = _coordinates(load.address, held.shape)
            if set(row.atoms()) == {stage.n} and held.shape[-2] / stage.n.extent in (1, 2):
                yield load.binding


def _coordinates(address: Index, shape: Dims) -> tuple[Index, Index, Index]:
    """The matrix, the row and the column."""
    rest, column = address.divmod(shape[-1])
    matrix, row = rest.divmod(shape[-2]) if len(shape) > 2 else (Index(), rest)
    return matrix, row, column


def _cut(
    kernel: Kernel, stage: MatMulStage, slots: set[int], limit: int
) -> list[tuple[MatMulStage, dict[int, range]]]:
    """The stage over each span of `n`, with the rows that it then reads of each of these weights.
    A pair's rows lie apart, so a span of pairs gets half the limit, and reaches into the rest."""
    largest = max((kernel.bindings[slot].type for slot in slots), key=lambda held: held.nbytes)
    shape, height, parts = largest.shape, largest.shape[-2], []
    for span in row_spans(stage.n.extent, largest.nbytes, limit * stage.n.extent // height):
        part = restricted(stage, {stage.n: Span(Index(offset=span.start), len(span))})
        read = [
            _coordinates(x.address, shape)[1] for x in loads(*part.rights) if x.binding in slots
        ]
        last = min(max(row.highest for row in read), height - 1)
        rows = dict.fromkeys(slots, range(min(row.offset for row in read), last + 1))
        parts.append((restricted(part, {}, partial(_within, rows, shape)), rows))
    return parts


def _within(rows: dict[int, range], shape: Dims, slot: int, address: Index) -> Index:
    if slot not in rows:
        return address
    matrix, row, column = _coordinates(address, shape)
    return (matrix * len(rows[slot]) + row + -rows[slot].start) * shape[-1] + column
