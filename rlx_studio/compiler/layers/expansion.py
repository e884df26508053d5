"""Expansion: each stage of the folded form with its dropped layers copied back in."""

from dataclasses import replace
from operator import attrgetter

from rlx_studio.compiler.fusion.decision import Decision
from rlx_studio.compiler.layers.cuts import Cut
from rlx_studio.compiler.layers.folded import FoldedForm
from rlx_studio.compiler.layers.shift import GraphShift, Layout, Shift
from rlx_studio.compiler.program.assemble import Assembly
from rlx_studio.compiler.program.launches import BufferContents
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.program import Buffer, Launch


def expand_graph(graph: Graph, cuts: tuple[Cut, ...]) -> Graph:
    if not cuts:
        return graph
    layout, nodes = Layout(graph.regions, cuts), list[Node]()
    for span, shift in layout.copies():
        nodes += map(GraphShift(shift, layout).node, graph.nodes[span.start : span.stop])
    outputs = tuple(layout.places[output] for output in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=outputs)


def expand_decisions(form: FoldedForm) -> tuple[Decision, ...]:
    decisions = (
        Shift(x.copies.cut, period).decision(x.decision) if x.copies.cut else x.decision
        for x in form.repeated_decisions
        for period in x.copies.periods
    )
    return tuple(sorted(decisions, key=attrgetter("origin")))


def expand_assembly(form: FoldedForm) -> Assembly:
    """Buffers are numbered anew, in the order that the launches bind them."""
    if not form.cuts:
        return form.assembly
    short, launches, buffers = form.assembly, list[Launch](), list[Buffer]()
    indices: dict[BufferContents, int] = {}

    def bind(buffer: int, shift: GraphShift) -> int:
        index = indices.setdefault(shift.contents(short.contents[buffer]), len(buffers))
        if index == len(buffers):
            buffers.append(shift.buffer(short.buffers[buffer], short.contents[buffer]))
        return index

    for span, periods_on in form.launch_layout.copies():
        shift = GraphShift(periods_on, form.fused_layout)
        copied = short.launches[span.start : span.stop]
        bound = dict.fromkeys(buffer for launch in copied for buffer in launch.buffers)
        index = {buffer: bind(buffer, shift) for buffer in bound}
        launches += (shift.launch(x, tuple([index[y] for y in x.buffers])) for x in copied)
    outputs = tuple(output._replace(buffer=bind(output.buffer, shift)) for output in short.outputs)
    return short._replace(
        buffers=tuple(buffers), contents=tuple(indices), launches=tuple(launches), outputs=outputs
    )
