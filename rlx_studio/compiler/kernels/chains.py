"""Chains: several stages in one launch, with no waiting between workgroups.

Each anchor is a stage that leaves its result in workgroup memory, and a map follows for each
output. The work is then divided into units, one to a workgroup. A number of units is legal if the
addresses prove that every unit reads only the results that it made itself.
"""

import math
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from typing import NamedTuple

from rlx_studio.compiler.kernels.anchors import form_stage
from rlx_studio.compiler.kernels.anchors.builder import StageBuilder
from rlx_studio.compiler.kernels.expressions import FormingError, Given, LimitError
from rlx_studio.compiler.kernels.substage import Span, restricted
from rlx_studio.ir.fused import SplitAttention
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.index import Index, Variable
from rlx_studio.ir.kernel import (
    AttentionStage,
    Binding,
    Chain,
    Load,
    MapStage,
    MatMulStage,
    RowStage,
    ScanStage,
    Stage,
    TopKStage,
)
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.types import DType, Type

MAX_WORK = 1 << 21
"""Multiply-adds that one workgroup may be given. Past this, a chain only idles the device."""

MIN_WORK = 128
"""A unit smaller than this would leave most of a workgroup's threads with nothing to do."""

_AXES: dict[type[Stage], tuple[str, str]] = {
    MapStage: ("element", "element"),
    RowStage: ("row", "row"),
    MatMulStage: ("batch m n", "batch m n"),
    AttentionStage: ("batch query head width", "batch query head"),
    TopKStage: ("row rank", "row"),
    ScanStage: ("batch row head column", "batch head column"),
}
"""The variables that index each stage's result, and those of them that units may divide."""


class _Intermediate(NamedTuple):
    stage: Stage
    dtype: DType
    in_buffer: bool
    """A result that the kernel stores anyway is read back from there."""


class _UnfitError(Exception):
    """This number of units does not suit the stages."""


def form_chain(
    graph: Graph,
    given: Mapping[int, Given],
    anchors: list[Node],
    outputs: list[tuple[Node, int]],
    first_slot: int,
    room: int,
) -> tuple[Chain, list[Binding]]:
    given, slots = dict(given), {node.id: slot for node, slot in outputs}
    stages, intermediates, one_unit = list[Stage](), dict[int, _Intermediate](), False
    for node in sorted({*anchors, *(node for node, _ in outputs)}, key=lambda node: node.id):
        read = any(not _writes_into(graph[reader], node) for reader in graph.readers[node.id])
        slot = slots.get(node.id, first_slot + sum(not x.in_buffer for x in intermediates.values()))
        own = [node] if node in anchors else []
        stages.append(form_stage(StageBuilder(graph, given, own, [(node, slot)])))
        if type(stages[-1]) not in _AXES or isinstance(node.op, SplitAttention):
            raise FormingError(f"{node.op.label} cannot be part of a chain")
        if read and node in anchors:
            intermediates[slot] = _Intermediate(stages[-1], node.dtype, in_buffer=node.id in slots)
        if read and (node in anchors or isinstance(node.op, RowWrite)):
            given[node.id] = partial(Load, node.dtype, slot)
            one_unit |= node not in anchors

    common = 1 if one_unit else math.gcd(*(_size(stage, _AXES[type(stage)][1]) for stage in stages))
    work = sum(map(_work, stages))
    counts = [count for count in range(common, 0, -1) if common % count == 0]
    for count in sorted(counts, key=lambda count: count > 1 and work < MIN_WORK * count):
        try:
            partitioner = _Partitioner(Variable("unit", count), intermediates)
            chain = Chain(partitioner.unit, tuple(map(partitioner.place, stages)))
        except _UnfitError:
            continue
        arrays = [
            Binding(
                f"intermediate{slot}",
                Type((_size(x.stage) // count,), x.dtype).stored,
                written=True,
            )
            for slot, x in intermediates.items()
            if not x.in_buffer
        ]
        needed = sum(array.type.nbytes + 12 for array in arrays)
        if needed > room:
            raise LimitError(f"it would need {needed} bytes of workgroup memory, and has {room}")
        if work > MAX_WORK * count:
            each = f"{work // count:,} multiply-adds"
            raise LimitError(f"one workgroup would do {each}, and may do {MAX_WORK:,}")
        return chain, arrays
    raise AssertionError("one unit always fits")


def _writes_into(reader: Node, table: Node) -> bool:
    return isinstance(reader.op, RowWrite) and reader.inputs[0] == table.id


def _variables(stage: Stage, names: str) -> list[Variable]:
    return [getattr(stage, name) for name in names.split()]


def _size(stage: Stage, names: str = "") -> int:
    return math.prod(x.extent for x in _variables(stage, names or _AXES[type(stage)][0]))


def _work(stage: Stage) -> int:
    values = (getattr(stage, field.name) for field in fields(stage))
    repeated = {"width", "rank"} | ({"row"} if isinstance(stage, ScanStage) else set())
    return math.prod(x.extent for x in values if isinstance(x, Variable) and x.name not in repeated)


class _Partitioner:
    """Rewrites stages to cover one unit each, and their intermediates to be addressed within it."""

    def __init__(self, unit: Variable, intermediates: Mapping[int, _Intermediate]) -> None:
        self.unit = unit
        self._intermediates = intermediates

    def place(self, stage: Stage) -> Stage:
        spans, rest = {}, Index.of(self.unit)
        for variable, parts in reversed(self._shares(stage).items()):
            rest, part = rest.divmod(parts)
            spans[variable] = Span(part * (variable.extent // parts), variable.extent // parts)
        return restricted(stage, spans, self._within)

    def _shares(self, stage: Stage) -> dict[Variable, int]:
        """Into how many parts each variable is cut, outermost first."""
        shares, left = {}, self.unit.extent
        for variable in _variables(stage, _AXES[type(stage)][1]):
            shares[variable] = min(left, variable.extent)
            if left % shares[variable] or variable.extent % shares[variable]:
                raise _UnfitError
            left //= shares[variable]
        return shares

    def _within(self, slot: int, index: Index) -> Index:
        if slot not in self._intermediates or self.unit.extent == 1:
            return index
        maker, whole = self._intermediates[slot].stage, index
        shares, owner, address = self._shares(maker), Index(), Index()
        units_within = elements_within = 1
        for variable in reversed(_variables(maker, _AXES[type(maker)][0])):
            parts = shares.get(variable, 1)
            index, own = index.divmod(variable.extent // parts)
            index, part = index.divmod(parts)
            address += own * elements_within
            owner += part * units_within
            elements_within *= variable.extent // parts
            units_within *= parts
        if owner != Index.of(self.unit):
            raise _UnfitError
        return whole if self._intermediates[slot].in_buffer else address
