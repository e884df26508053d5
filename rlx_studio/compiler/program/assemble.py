"""From groups of nodes to a Program."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise, starmap

from rlx_studio.compiler.fusion.driver import Fusion
from rlx_studio.compiler.fusion.groups import Group
from rlx_studio.compiler.fusion.rule import StepOption
from rlx_studio.compiler.kernels.dataflow import Dataflow
from rlx_studio.compiler.program.launches import BufferContents, Place, launch_planner
from rlx_studio.compiler.program.memory_plan import plan_memory
from rlx_studio.ir.program import Buffer, BufferKind, Launch, Output, Program
from rlx_studio.ir.sampling import NEXT_POSITION, NEXT_TOKEN


def assemble(fusion: Fusion, options: StepOption) -> Program:
    groups, flow, graph = fusion.groups, fusion.groups.flow, fusion.groups.flow.graph
    assembler = _Assembler(flow, fusion.marks)
    launches = tuple(x for group in groups.in_order() for x in assembler.launches(group))
    outputs = tuple(
        Output(name, assembler.buffer(holder), graph[output].type.stored)
        for name, output, holder in zip(
            graph.output_names, graph.outputs, flow.results, strict=True
        )
    )
    buffers, slots = plan_memory(assembler.buffers, launches)
    batches = _batches(buffers, len(launches), together=StepOption.ONE_SUBMIT in options)
    feedback = _feedback(buffers, outputs) if StepOption.FEEDBACK in options else ()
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


class _Assembler:
    """Numbers the buffers in the order that launches first bind them."""

    def __init__(self, flow: Dataflow, marks: Mapping[Place, tuple[str, ...]]) -> None:
        self._drafts = launch_planner(flow)
        self._marks = marks
        self._indices: defaultdict[BufferContents, int] = defaultdict(count().__next__)

    @property
    def buffers(self) -> list[Buffer]:
        return list(map(self._drafts.buffer, self._indices))

    def launches(self, group: Group) -> Iterator[Launch]:
        draft = self._drafts.launch(group.members, group.chained)
        marked = [x for place in draft.places if place in self._marks for x in self._marks[place]]
        classes = tuple(dict.fromkeys((*draft.rewrites, *marked, *draft.inlined, *group.classes)))
        for kernel, sources in draft.pieces:
            buffers = tuple(map(self._indices.__getitem__, sources))
            yield Launch(
                draft.name, draft.scope, kernel, buffers, classes, draft.nodes, draft.origin
            )

    def buffer(self, node: int) -> int:
        return self._indices[self._drafts.table(node)]
