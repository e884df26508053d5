"""Shifts: a node, decision, launch or buffer of the short graph, as it is some periods later."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlx_studio.compiler.fusion.decision import Decision
from rlx_studio.compiler.layers.cuts import Cut, Extent
from rlx_studio.compiler.layers.placeholders import filled
from rlx_studio.compiler.program.launches import BufferContents, RowsOf
from rlx_studio.ir.graph import Node, Op
from rlx_studio.ir.leaves import Param, State
from rlx_studio.ir.program import Buffer, BufferKind, Launch
from rlx_studio.ir.regions import Region, in_layer, layer_of
from rlx_studio.ir.weights import Packed


class Shift:
    """Moves whatever refers to the cut's moving layers, and leaves all else where it is."""

    def __init__(self, cut: Cut, periods: int) -> None:
        self.cut, self.periods = cut, periods

    def scope(self, scope: str) -> str:
        layer = layer_of(scope)
        if layer is None or layer not in self.cut.moving:
            return scope
        return in_layer(scope, layer + self.periods * self.cut.period)

    def origin(self, origin: tuple[int, ...]) -> tuple[int, ...]:
        moving, distance = self.cut.in_hir.moving, self.periods * len(self.cut.in_hir.stand_ins)
        return tuple([x + distance if x in moving else x for x in origin])

    def leaf(self, node: int) -> Op:
        return self.cut.lowered[node + self.periods * len(self.cut.in_lowered.stand_ins)].op

    def decision(self, decision: Decision) -> Decision:
        class_id, status, scope, role, reason, members, origin, *rest = decision
        return Decision(
            class_id, status, self.scope(scope), role, reason, members, self.origin(origin), *rest
        )


class Layout:
    """Where the nodes of a short graph, or its launches, go in the whole."""

    def __init__(self, regions: Sequence[Region], cuts: Sequence[Cut]) -> None:
        self.extents = {cut: Extent(regions, cut) for cut in cuts}
        self.length = regions[-1].span.stop if regions else 0
        self.places: list[int] = []
        """For each, the place of its first copy."""
        added = 0
        for cut, extent in self.extents.items():
            self.places += range(len(self.places) + added, extent.stand_ins.stop + added)
            added += cut.dropped * len(extent.stand_ins)
        self.places += range(len(self.places) + added, self.length + added)
        self.whole_length = self.length + added

    def copies(self) -> Iterator[tuple[range, Shift]]:
        """The spans that make up the whole, in order. There must be a cut."""
        start = 0
        for cut, extent in self.extents.items():
            yield range(start, extent.stand_ins.stop), Shift(cut, 0)
            yield from ((extent.stand_ins, Shift(cut, x + 1)) for x in range(cut.dropped))
            yield extent.witnesses, Shift(cut, cut.dropped)
            start = extent.witnesses.stop
        yield range(start, self.length), Shift(cut, 0)


class GraphShift:
    """A shift of what also holds the ids of a graph's nodes."""

    def __init__(self, shift: Shift, layout: Layout) -> None:
        extent = layout.extents[shift.cut]
        self._shift, self._places, self._moving = shift, layout.places, extent.moving
        self._distance = shift.periods * len(extent.stand_ins)

    def id(self, node: int) -> int:
        return self._places[node] + (self._distance if node in self._moving else 0)

    def node(self, node: Node) -> Node:
        shift, op = self._shift, node.op
        if isinstance(op, Param):
            op = Param(filled(op.weight, shift.leaf))
        elif isinstance(op, State):
            op = filled(op, shift.leaf)
        return Node(
            self.id(node.id),
            op,
            tuple(map(self.id, node.inputs)),
            node.type,
            shift.scope(node.scope),
            node.name,
            shift.origin(node.origin),
            node.classes,
            node.part_of and (node.part_of[0], shift.scope(node.part_of[1])),
        )

    def launch(self, launch: Launch, buffers: tuple[int, ...]) -> Launch:
        scope, origin = self._shift.scope(launch.scope), self._shift.origin(launch.origin)
        nodes = tuple(map(self.id, launch.nodes))
        return launch._replace(scope=scope, buffers=buffers, nodes=nodes, origin=origin)

    def contents(self, contents: BufferContents) -> BufferContents:
        if isinstance(contents, RowsOf):
            return RowsOf(self._whole(contents.whole), contents.span)
        return self._whole(contents)

    def _whole(self, whole: int | Packed) -> int | Packed:
        return self.id(whole) if isinstance(whole, int) else filled(whole, self._shift.leaf)

    def buffer(self, buffer: Buffer, contents: BufferContents) -> Buffer:
        leaf = self._shift.leaf
        if buffer.weight:
            weight, whole = filled(buffer.weight, leaf), buffer.cut_from
            return buffer._replace(
                name=weight.name, weight=weight, cut_from=whole and filled(whole, leaf)
            )
        if buffer.state:
            state = filled(buffer.state, leaf)
            return buffer._replace(name=state.name, state=state)
        moves = buffer.kind is BufferKind.TEMPORARY and contents in self._moving
        return buffer._replace(name=self._shift.scope(buffer.name)) if moves else buffer


class Copies(NamedTuple):
    """All that one thing of the short graph stands for: itself alone, unless it is near a cut."""

    cut: Cut | None = None
    periods: range = range(1)

    def layers(self, layer: int) -> list[int]:
        if self.cut is None or layer not in self.cut.moving:
            return [layer] * len(self.periods)
        return [layer + x * self.cut.period for x in self.periods]

    def scopes(self, scope: str) -> list[str]:
        if self.cut is None or (layer := layer_of(scope)) is None:
            return [scope] * len(self.periods)
        return [in_layer(scope, each) for each in self.layers(layer)]

    def origin(self, origin: Sequence[int]) -> frozenset[int]:
        if self.cut is None:
            return frozenset(origin)
        moving, step = self.cut.in_hir.moving, len(self.cut.in_hir.stand_ins)
        first, stop = self.periods.start * step, self.periods.stop * step
        spread = (range(x + first, x + stop, step) if x in moving else (x,) for x in origin)
        return frozenset[int]().union(*spread)


ONCE = Copies()
