"""From groups of nodes to launches and buffers, and from those to a Program."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count, pairwise, starmap
from typing import NamedTuple

from rlx_studio.compiler.fusion.driver import Fusion
from rlx_studio.compiler.fusion.groups import Group
from rlx_studio.compiler.fusion.rule import StepOption
from rlx_studio.compiler.kernels.dataflow import Dataflow
from rlx_studio.compiler.program.launches import BufferContents, LaunchPlan, LaunchPlanner, Place
from rlx_studio.compiler.program.memory_plan import plan_memory
from rlx_studio.ir.program import Buffer, BufferKind, Launch, Output, Program
from rlx_studio.ir.regions import layer_of
from rlx_studio.ir.sampling import NEXT_POSITION, NEXT_TOKEN
from rlx_studio.ir.target import Target


class Assembly(NamedTuple):
    """A program before its memory is planned, which takes the launches of every layer."""

    target: Target
    buffers: tuple[Buffer, ...]
    contents: tuple[BufferContents, ...]
    """What each buffer holds, which tells it from every other."""
    launches: tuple[Launch, ...]
    outputs: tuple[Output, ...]
    options: StepOption

    def program(self) -> Program:
        target, unplanned, _, launches, outputs, options = self
        buffers, slots = plan_memory(unplanned, launches)
        batches = _batches(buffers, len(launches), together=StepOption.ONE_SUBMIT in options)
        feedback = _feedback(buffers, outputs) if StepOption.FEEDBACK in options else ()
        return Program(target, buffers, launches, outputs, slots, batches, feedback)


def assemble(fusion: Fusion, options: StepOption, target: Target) -> Assembly:
    groups, flow, graph = fusion.groups, fusion.groups.flow, fusion.groups.flow.graph
    assembler = _Assembler(flow, fusion.marks)
    launches = tuple(x for group in groups.in_order() for x in assembler.launches(group))
    outputs = tuple(
        Output(name, assembler.buffer(holder), graph[output].type.stored)
        for name, output, holder in zip(
            graph.output_names, graph.outputs, flow.results, strict=True
        )
    )
    return Assembly(target, assembler.buffers, assembler.contents, launches, outputs, options)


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
        self._planner = LaunchPlanner(flow)
        self._marks = marks
        self._namesakes: defaultdict[Hashable, dict[Hashable, int]] = defaultdict(dict)
        self._indices: defaultdict[BufferContents, int] = defaultdict(count().__next__)

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(map(self._planner.buffer, self._indices))

    @property
    def contents(self) -> tuple[BufferContents, ...]:
        return tuple(self._indices)

    def launches(self, group: Group) -> Iterator[Launch]:
        plan = self._planner.launch(group.members, group.chained)
        marked = [x for place in plan.places if place in self._marks for x in self._marks[place]]
        classes = tuple(dict.fromkeys((*plan.rewrites, *marked, *plan.inlined, *group.classes)))
        name = self._distinct_name(plan)
        for kernel, sources in plan.pieces:
            buffers = tuple(map(self._indices.__getitem__, sources))
            yield Launch(name, plan.scope, kernel, buffers, classes, plan.nodes, plan.origin)

    def _distinct_name(self, plan: LaunchPlan) -> str:
        """Namesakes in a layer are told apart as `#2` and so on, unless they are one kernel or
        parts of one op."""
        numbers, body = self._namesakes[layer_of(plan.scope), plan.name], plan.pieces[0][0].body
        number = numbers.get(plan.origin) or numbers.get(body) or len(set(numbers.values())) + 1
        numbers[plan.origin] = numbers[body] = number
        return plan.name if number == 1 else f"{plan.name}#{number}"

    def buffer(self, node: int) -> int:
        return self._indices[self._planner.table(node)]
