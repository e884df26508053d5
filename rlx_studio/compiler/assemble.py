"""From groups of nodes to a Program."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise, starmap
from typing import NamedTuple

from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.compiler.fusion.driver import Fusion
from rlx_studio.compiler.fusion.groups import Group
from rlx_studio.compiler.kernels.dataflow import Dataflow
from rlx_studio.compiler.kernels.expressions import FormingError
from rlx_studio.compiler.kernels.pieces import pieces_within
from rlx_studio.compiler.memory import plan_memory
from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.leaves import Input, Param, State
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.program import Buffer, BufferKind, Launch, Output, Program
from rlx_studio.ir.sampling import NEXT_POSITION, NEXT_TOKEN
from rlx_studio.ir.types import Type
from rlx_studio.ir.weights import Packed


def assemble(fusion: Fusion) -> Program:
    groups, flow, graph = fusion.groups, fusion.groups.flow, fusion.groups.flow.graph
    assembler = _Assembler(flow, fusion.marks)
    launches = tuple(x for group in groups.in_order() for x in assembler.launches(group))
    outputs = tuple(
        Output(name, assembler.buffer(holder), graph[output].type)
        for name, output, holder in zip(
            graph.output_names, graph.outputs, flow.results, strict=True
        )
    )
    buffers, slots = plan_memory(assembler.buffers, launches)
    fired = {x.class_id: x.status is Status.FIRED for x in fusion.decisions}
    batches = _batches(buffers, len(launches), together=fired.get("cuda_graphs", True))
    feedback = _feedback(buffers, outputs) if fired.get("fused_sampling") else ()
    return Program(flow.storage.target, buffers, launches, outputs, slots, batches, feedback)


def _batches(buffers: Sequence[Buffer], launches: int, together: bool) -> tuple[range, ...]:
    """State that lives on the host is copied between submits, so its life starts and ends one."""
    visits = [x.live for x in buffers if x.state and x.live]
    cuts = {0, launches, *(first for first, _ in visits), *(last + 1 for _, last in visits)}
    return tuple(starmap(range, pairwise(sorted(cuts) if together else range(launches + 1))))


def _feedback(
    buffers: Sequence[Buffer], outputs: Sequence[Output]
) -> tuple[tuple[int, int | None], ...]:
    """The drawn token becomes the next step's input, unless that is a whole prompt."""
    made = {output.name: output for output in outputs}
    token, position = made[NEXT_TOKEN], made[NEXT_POSITION]
    for index, buffer in enumerate(buffers):
        if buffer.kind is BufferKind.INPUT and buffer.type == token.type:
            return (token.buffer, index), (position.buffer, None)
    return ()


class _Rows(NamedTuple):
    whole: int | Packed
    span: range


_Source = int | Packed | _Rows


class _Assembler:
    def __init__(self, flow: Dataflow, marks: Mapping[tuple[str, str], tuple[str, ...]]) -> None:
        self._marks = marks
        self.flow = flow
        self.buffers: list[Buffer] = []
        self._indices: dict[_Source, int] = {}
        nodes = map(flow.graph.__getitem__, flow.launching)
        self._parts_of_role = Counter((node.scope, node.role) for node in nodes)

    def launches(self, group: Group) -> Iterator[Launch]:
        graph, name = self.flow.graph, self._name(group.members)
        scope = graph[group.members[-1]].scope
        try:
            kernel, bound, nodes = self.flow.form(group.members, group.chained)
        except FormingError as error:
            raise StudioError(f"cannot run {join_scope(scope, name)}: {error}") from None
        rewrites = [class_id for node in nodes for class_id in graph[node].classes]
        inlined = [self.flow.inlined[node] for node in nodes if node in self.flow.inlined]
        marked = [
            x for node in nodes for x in self._marks.get((graph[node].scope, graph[node].role), ())
        ]
        classes = tuple(dict.fromkeys((*rewrites, *marked, *inlined, *group.classes)))
        origin = tuple(sorted({hir for node in group.members for hir in graph[node].origin}))
        for piece, rows in pieces_within(kernel, self.flow.storage.target.binding_bytes):
            sources = (_Rows(x, rows[slot]) if slot in rows else x for slot, x in enumerate(bound))
            yield Launch(
                name, scope, piece, tuple(map(self.buffer, sources)), classes, nodes, origin
            )

    def buffer(self, source: _Source) -> int:
        """Every version of a table is the same buffer: that is what makes a write in place."""
        while isinstance(source, int) and isinstance(self.flow.graph[source].op, RowWrite):
            source = self.flow.graph[source].inputs[0]
        if source not in self._indices:
            self._indices[source] = len(self.buffers)
            self.buffers.append(self._describe(source))
        return self._indices[source]

    def _describe(self, source: _Source) -> Buffer:
        if isinstance(source, _Rows):
            whole = self._describe(source.whole)
            assert whole.weight
            part = whole.weight.rows(source.span.start, len(source.span))
            return Buffer(part.name, whole.kind, Type(part.shape, whole.type.dtype), part)
        if isinstance(source, Packed):
            return Buffer(source.name, BufferKind.WEIGHT, Type(source.shape), source)
        node = self.flow.graph[source]
        held = Type(node.shape, self.flow.format(source))
        match node.op:
            case Param(weight):
                return Buffer(weight.name, BufferKind.WEIGHT, held, weight)
            case Input(name):
                return Buffer(name, BufferKind.INPUT, held)
            case State(name):
                return Buffer(name, BufferKind.STATE, held, state=node.op)
        kind = BufferKind.OUTPUT if source in self.flow.results else BufferKind.TEMPORARY
        return Buffer(join_scope(node.scope, node.role), kind, held)

    def _name(self, members: tuple[int, ...]) -> str:
        """Roles joined by `+` where one feeds the next and `|` where they run side by side.
        A role that is split over several launches also names the ops that are here."""
        name, fed = "", set[int]()
        nodes = map(self.flow.graph.__getitem__, members)
        for key, run in groupby(nodes, lambda node: (node.scope, node.role)):
            parts = list(run)
            if name:
                name += "+" if any(part.id in fed for part in parts) else "|"
            name += key[1]
            if len(parts) < self._parts_of_role[key] and parts[0].name:
                name += ":" + ".".join(part.op.label for part in parts)
            fed.update(x for part in parts for x in self.flow.consumers[part.id])
        return name
