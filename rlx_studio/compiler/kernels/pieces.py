"""A kernel whose matmul weights pass the binding limit runs as several, each over some of their
rows. It stays fused: every piece has the whole kernel's loads and stores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from rlx_studio.compiler.kernels.restriction import Span, restricted
from rlx_studio.ir.index import Index
from rlx_studio.ir.kernel import Kernel, MatMulStage, loads
from rlx_studio.ir.types import Type

_ROW_MULTIPLE = 64
"""Pieces hold a multiple of this many rows where they can, which keeps their results aligned."""


class Piece(NamedTuple):
    kernel: Kernel
    rows: dict[int, range]
    """For each binding that is cut, the rows of its weight that this piece binds."""


def row_spans(rows: int, nbytes: int, limit: int) -> list[range]:
    size = max(1, rows * limit // nbytes)
    size -= size % _ROW_MULTIPLE if size > _ROW_MULTIPLE else 0
    return [range(start, min(start + size, rows)) for start in range(0, rows, size)]


@lru_cache(1024)
def pieces_within(kernel: Kernel, limit: int) -> list[Piece]:
    cuts = {
        number: _cut(kernel, stage, slots, limit)
        for number, stage in enumerate(kernel.branches)
        if isinstance(stage, MatMulStage) and (slots := set(_oversized(kernel, stage, limit)))
    }
    if not cuts:
        return [Piece(kernel, {})]
    pieces = []
    for turn in range(max(map(len, cuts.values()))):
        branches = [
            x for number, x in enumerate(kernel.branches) if number not in cuts and not turn
        ]
        bindings, rows = list(kernel.bindings), dict[int, range]()
        for parts in cuts.values():
            stage, spans = parts[min(turn, len(parts) - 1)]
            branches += [stage] * (turn < len(parts))
            rows |= spans
        for slot, span in rows.items():
            held = bindings[slot].type
            bindings[slot] = bindings[slot]._replace(
                type=Type((len(span), held.shape[1]), held.dtype)
            )
        pieces.append(
            Piece(replace(kernel, bindings=tuple(bindings), branches=tuple(branches)), rows)
        )
    return pieces


def _oversized(kernel: Kernel, stage: MatMulStage, limit: int) -> Iterator[int]:
    """The stage's weights that are too large, and that have one row, or a pair, for each `n`."""
    n, k = stage.n, stage.k
    for load in loads(*stage.rights):
        name, held, _ = kernel.bindings[load.binding]
        row, along = load.address.divmod(k.extent)
        by_rows = along == Index.of(k) and set(row.atoms()) == {n}
        whole = held.shape in ((n.extent, k.extent), (2 * n.extent, k.extent))
        if name.startswith("w") and by_rows and whole and held.nbytes > limit:
            yield load.binding


def _cut(
    kernel: Kernel, stage: MatMulStage, slots: set[int], limit: int
) -> list[tuple[MatMulStage, dict[int, range]]]:
    """The stage over each span of `n`, with the rows that it then reads of each of these weights.
    A pair's rows lie apart, so a span of pairs gets half the limit, and reaches into the rest."""
    largest = max((kernel.bindings[slot].type for slot in slots), key=lambda held: held.nbytes)
    (height, width), parts = largest.shape, []
    for span in row_spans(stage.n.extent, largest.nbytes, limit * stage.n.extent // height):
        part = restricted(stage, {stage.n: Span(Index(offset=span.start), len(span))})
        read = [x.address for x in loads(*part.rights) if x.binding in slots]
        first, last = min(x.offset for x in read) // width, max(x.highest for x in read) // width
        rows = dict.fromkeys(slots, range(first, min(last + 1, height)))
        parts.append((restricted(part, {}, partial(_from_row, rows, width)), rows))
    return parts


def _from_row(rows: dict[int, range], width: int, slot: int, index: Index) -> Index:
    return index + -rows[slot].start * width if slot in rows else index
