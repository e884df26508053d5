"""A kernel whose matmul weights pass the binding limit runs as several, each over some of their
rows. It stays fused: every piece has the whole kernel's loads and stores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from rlx_studio.compiler.kernels.restriction import Span, restricted
from rlx_studio.ir.index import Index
from rlx_studio.ir.kernel import Call, Expression, Kernel, Load, MatMulStage, Stage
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
        number: (stage, slots)
        for number, stage in enumerate(kernel.branches)
        if isinstance(stage, MatMulStage) and (slots := set(_oversized(kernel, stage, limit)))
    }
    if not cuts:
        return [Piece(kernel, {})]
    spans = {
        number: row_spans(stage.n.extent, max(kernel.bindings[x].type.nbytes for x in slots), limit)
        for number, (stage, slots) in cuts.items()
    }
    pieces = []
    for turn in range(max(map(len, spans.values()))):
        branches = [
            x for number, x in enumerate(kernel.branches) if number not in cuts and not turn
        ]
        bindings, rows = list(kernel.bindings), {}
        for number, (stage, slots) in cuts.items():
            span = spans[number][min(turn, len(spans[number]) - 1)]
            if turn < len(spans[number]):
                branches.append(_over(stage, slots, span))
            for slot in slots:
                held = Type((len(span), stage.k.extent), bindings[slot].type.dtype)
                bindings[slot], rows[slot] = bindings[slot]._replace(type=held), span
        pieces.append(
            Piece(replace(kernel, bindings=tuple(bindings), branches=tuple(branches)), rows)
        )
    return pieces


def _oversized(kernel: Kernel, stage: MatMulStage, limit: int) -> Iterator[int]:
    """The stage's `[n, k]` weights that are too large."""
    plainly = Index.of(stage.n) * stage.k.extent + Index.of(stage.k)

    def loads(value: Expression) -> Iterator[Load]:
        for part in value.arguments if isinstance(value, Call) else [value]:
            if isinstance(part, Load) and part.address == plainly:
                yield part

    for load in (load for right in stage.rights for load in loads(right)):
        name, held, _ = kernel.bindings[load.binding]
        whole = held.shape == (stage.n.extent, stage.k.extent)
        if name.startswith("w") and whole and held.nbytes > limit:
            yield load.binding


def _over(stage: MatMulStage, slots: set[int], rows: range) -> Stage:
    def readdress(slot: int, index: Index) -> Index:
        return index + -rows.start * stage.k.extent if slot in slots else index

    return restricted(stage, {stage.n: Span(Index(offset=rows.start), len(rows))}, readdress)
