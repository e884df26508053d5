"""What can be said of a launch or a buffer from the fused graph alone."""

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from rlx_studio.compiler.kernels.dataflow import Dataflow
from rlx_studio.compiler.kernels.expressions import FormingError
from rlx_studio.compiler.kernels.split_grid import within_bindings
from rlx_studio.compiler.kernels.split_weights import pieces_within
from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.leaves import Input, Param, State
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.program import Buffer, BufferKind
from rlx_studio.ir.types import BufferType
from rlx_studio.ir.weights import Packed, RowsOfEach

Place = tuple[str, str]
"""A scope, and a role in it."""


class RowsOf(NamedTuple):
    whole: int | Packed
    span: range


BufferContents = int | Packed | RowsOf
"""What a buffer holds: a node's value, several weights, or some rows of one."""


class LaunchPlan(NamedTuple):
    name: str
    scope: str
    pieces: list[tuple[Kernel, list[BufferContents]]]
    """Each is a launch. There are several only if a buffer is past the binding limit."""
    nodes: tuple[int, ...]
    origin: tuple[int, ...]
    places: list[Place]
    rewrites: list[str]
    """The classes that made its nodes."""
    inlined: list[str]
    """The classes that moved nodes into its loads."""


class LaunchPlanner:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._nodes = flow.graph.nodes
        self._places = [(node.scope, node.role) for node in self._nodes]
        self._parts_of_role = Counter(map(self._places.__getitem__, flow.launching))

    def table(self, node: int) -> int:
        """Every version of a table is the same buffer: that is what makes a write in place."""
        while isinstance(self._nodes[node].op, RowWrite):
            node = self._nodes[node].inputs[0]
        return node

    def launch(self, members: tuple[int, ...], chained: bool) -> LaunchPlan:
        flow, name, scope = self._flow, self._name(members), self._nodes[members[-1]].scope
        try:
            kernel, bound, nodes = flow.form(members, chained)
        except FormingError as error:
            raise StudioError(f"cannot run {join_scope(scope, name)}: {error}") from None
        whole = [self.table(x) if isinstance(x, int) else x for x in bound]
        pieces: list[tuple[Kernel, list[BufferContents]]] = [
            (part, [RowsOf(x, rows[slot]) if slot in rows else x for slot, x in enumerate(whole)])
            for piece, rows in pieces_within(kernel, flow.storage.target.binding_bytes)
            for part in within_bindings(piece, flow.storage.target)
        ]
        origin = tuple(sorted({hir for node in members for hir in self._nodes[node].origin}))
        places = [self._places[node] for node in nodes]
        rewrites = [class_id for node in nodes for class_id in self._nodes[node].classes]
        inlined = [flow.inlined[node] for node in nodes if node in flow.inlined]
        return LaunchPlan(name, scope, pieces, nodes, origin, places, rewrites, inlined)

    def buffer(self, source: BufferContents) -> Buffer:
        if isinstance(source, RowsOf):
            whole = self.buffer(source.whole)
            assert whole.weight
            cut = RowsOfEach.of if len(whole.type.shape) > 2 else type(whole.weight).rows
            part = cut(whole.weight, source.span.start, len(source.span))
            held = BufferType(part.shape, whole.type.format)
            return Buffer(part.name, whole.kind, held, part, cut_from=whole.weight)
        if not isinstance(source, int):
            return Buffer(source.name, BufferKind.WEIGHT, BufferType(source.shape), source)
        node = self._nodes[source]
        held = BufferType(node.shape, self._flow.format(source))
        match node.op:
            case Param(weight):
                return Buffer(weight.name, BufferKind.WEIGHT, held, weight)
            case Input(name):
                return Buffer(name, BufferKind.INPUT, held)
            case State(name):
                return Buffer(name, BufferKind.STATE, held, state=node.op)
        kind = BufferKind.OUTPUT if source in self._flow.results else BufferKind.TEMPORARY
        return Buffer(join_scope(*self._places[source]), kind, held)

    def _name(self, members: tuple[int, ...]) -> str:
        """Roles joined by `+` where one feeds the next and `|` where they run side by side.
        A role that is split over several launches also names the ops that are here."""
        name = ""
        fed: set[int] = set()
        for place, run in groupby(members, self._places.__getitem__):
            parts = list(run)
            if name:
                name += "|" if fed.isdisjoint(parts) else "+"
            name += place[1]
            if len(parts) < self._parts_of_role[place] and self._nodes[parts[0]].name:
                name += ":" + ".".join([self._nodes[part].op.label for part in parts])
            for part in parts:
                fed.update(self._flow.consumers[part])
        return name
