"""Splitting a kernel's grid. If its windows would take too many bindings, it runs as several
launches, each bound to only the bytes that its part of the work touches."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from rlx_studio.compiler.kernels.split_weights import pieces_within
from rlx_studio.compiler.kernels.substage import Span, restricted
from rlx_studio.ir.index import Index, Variable
from rlx_studio.ir.kernel import (
    AttentionStage,
    Chain,
    Kernel,
    MapStage,
    MatMulStage,
    RowStage,
    ScanStage,
    Stage,
    TopKStage,
)
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import BufferType
from rlx_studio.ir.windows import ALIGNMENT, byte_ranges, windows

_VECTOR = 4


@lru_cache(1024)
def within_bindings(kernel: Kernel, target: Target) -> list[Kernel]:
    """If no cut helps, the kernel stays whole: the adapter may well have the bindings for it."""
    if _bindings(kernel, target) <= target.storage_buffers:
        return [kernel]
    return _parts(_narrowed(kernel, kernel.branches), target) or [kernel]


@lru_cache(1024)
def most_bindings(kernel: Kernel, target: Target) -> int:
    """The most that any of its launches takes."""
    pieces = (piece.kernel for piece in pieces_within(kernel, target.binding_bytes))
    return max(_bindings(x, target) for piece in pieces for x in within_bindings(piece, target))


def _parts(kernel: Kernel, target: Target) -> list[Kernel]:
    def excess(*parts: Kernel) -> int:
        return max(
            sum(max(0, len(x) - target.binding_bytes) for x in byte_ranges(y)) for y in parts
        )

    if _bindings(kernel, target) <= target.storage_buffers:
        return [kernel]
    best = min(_cuts(kernel), key=lambda cut: excess(*cut), default=[kernel])
    if len(kernel.branches) == 1 and excess(*best) >= excess(kernel):
        return []
    found = [_parts(half, target) for half in best]
    return [part for parts in found for part in parts] if all(found) else []


def _cuts(kernel: Kernel) -> Iterator[list[Kernel]]:
    if len(kernel.branches) > 1:
        yield [_narrowed(kernel, (branch,)) for branch in kernel.branches]
        return
    (stage,) = kernel.branches
    for axis in (x for x in _independent_axes(stage) if x.extent > 1):
        middle = axis.extent // 2
        middle -= middle % _VECTOR if middle > _VECTOR else 0
        halves = Span(Index(), middle), Span(Index(offset=middle), axis.extent - middle)
        yield [_narrowed(kernel, (restricted(stage, {axis: x}),)) for x in halves]


def _independent_axes(stage: Stage | Chain) -> list[Variable]:
    """Those along which no part of the work needs another."""
    match stage:
        case Chain():
            return [stage.unit]
        case MapStage():
            return [stage.element]
        case RowStage() | TopKStage():
            return [stage.row]
        case MatMulStage():
            return [stage.batch, stage.m, stage.n]
        case AttentionStage():
            return [stage.batch, stage.head, stage.query]
        case ScanStage():
            return [stage.batch, stage.head]
    return []


def _narrowed(kernel: Kernel, branches: tuple[Stage | Chain, ...]) -> Kernel:
    addresses = defaultdict[int, list[Index]](list)

    def note(slot: int, address: Index) -> Index:
        addresses[slot].append(address)
        return address

    for branch in branches:
        restricted(branch, {}, note)
    spans = (_byte_range(x.type, addresses[slot]) for slot, x in enumerate(kernel.bindings))
    return replace(kernel, branches=branches, byte_ranges=tuple(spans))


def _byte_range(held: BufferType, addresses: list[Index]) -> range:
    """A block's bytes are spread over its whole buffer."""
    values, nbytes = held.format.block
    if values > 1 and addresses:
        return range(held.nbytes)
    first = min((x.offset for x in addresses), default=0) * nbytes
    end = (max((x.highest for x in addresses), default=0) + 1) * nbytes
    return range(first - first % ALIGNMENT, min(end + -end % ALIGNMENT, held.nbytes))


def _bindings(kernel: Kernel, target: Target) -> int:
    return sum(map(len, windows(kernel, target.binding_bytes)))
