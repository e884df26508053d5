"""What a drawing of a graph shows. The SVG and the terminal both start from this."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Literal, get_args

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.layers.folded import FoldedForm, RepeatedLaunch
from rlx_studio.compiler.layers.shift import ONCE
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.errors import unknown
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.leaves import Constant, Input, Leaf, Param, State
from rlx_studio.ir.primitives import View
from rlx_studio.ir.printer import attributes
from rlx_studio.ir.program import BufferKind, Launch
from rlx_studio.ir.quantised import OnLoad
from rlx_studio.ir.regions import layer_of
from rlx_studio.ir.types import BufferType
from rlx_studio.sanitise import plain
from rlx_studio.views.graph.boxes import Box, BoxKind, Edge, Picture
from rlx_studio.views.graph.folding import fold, gather_parts
from rlx_studio.views.graph.op_names import op_name
from rlx_studio.views.text import distinct, tallied

GraphStage = Literal["hir", "mir", "fusion"]
STAGES: tuple[GraphStage, ...] = get_args(GraphStage)

_NO_WORK = View, Leaf


def stage_picture(compilation: Compilation, stage: str, folded: bool = True) -> Picture:
    match stage:
        case "hir":
            return graph_picture(compilation.hir, folded)
        case "mir":
            form = compilation.folded if folded else compilation.unfolded
            return graph_picture(form.mir, folded, form)
        case "fusion":
            return launch_picture(compilation.folded if folded else compilation.unfolded, folded)
    raise unknown("stage", stage, STAGES)


def graph_picture(graph: Graph, folded: bool = True, form: FoldedForm | None = None) -> Picture:
    """A box for each input and op. Weights and other leaves are listed in their readers.

    `form` is what the graph is the MIR of.
    """
    names = dict(zip(graph.outputs, graph.output_names, strict=False))
    boxes: dict[int, Box] = {}
    for node in graph.nodes:
        if _is_held(graph, node) and node.id not in names:
            continue
        operands = [graph[operand] for operand in dict.fromkeys(node.inputs)]
        copies = form.copies(graph.layers[node.id]) if form else ONCE
        boxes[node.id] = Box(
            node.id,
            BoxKind.INPUT if isinstance(node.op, Input) else _kind(node),
            plain(node.role),
            plain(node.scope),
            copies.origin(node.origin),
            tuple(Edge(x.id, str(x.type)) for x in operands if x.id in boxes),
            op=op_name(graph, node, form.hir if form else graph),
            result=str(node.type),
            attributes="" if isinstance(node.op, Leaf) else plain(attributes(node.op)),
            holds=_held(graph, operands),
            classes=node.classes,
            parts=frozenset([node.role] if form else ()),
        )
    states = _state_names(graph)
    results = [
        (name, Edge(node, str(graph[node].type)))
        for node, name in names.items()
        if name not in states
    ]
    return fold(_with_outputs(list(boxes.values()), results), folded, form)


def launch_picture(form: FoldedForm, folded: bool = True) -> Picture:
    """A box for each launch, with an edge wherever one reads a buffer that another wrote."""
    program, graph = form.assembly, form.fused
    origins = {node.op.name: node.origin for node in graph.nodes if isinstance(node.op, Input)}
    boxes: list[Box] = []
    written: dict[int, Edge] = {}
    for index, buffer in enumerate(program.buffers):
        if buffer.kind is BufferKind.INPUT:
            written[index] = Edge(len(boxes), str(buffer.type))
            origin = frozenset(origins.get(buffer.name, ()))
            name, result = plain(buffer.name), str(buffer.type)
            boxes.append(
                Box(len(boxes), BoxKind.INPUT, name, "", origin, op="input", result=result)
            )
    for launch, box in zip(program.launches, _launch_boxes(form), strict=True):
        bound = list(zip(launch.buffers, launch.kernel.bindings, strict=True))
        reads = tuple(written[buffer] for buffer, _ in bound if buffer in written)
        writes = {
            buffer: Edge(len(boxes), str(program.buffers[buffer].type))
            for buffer, binding in bound
            if binding.written
        }
        result = ", ".join(distinct(edge.type for edge in writes.values()))
        boxes.append(box._replace(id=len(boxes), inputs=reads, result=result))
        written |= writes
    states = _state_names(graph)
    results = [
        (output.name, written[output.buffer]._replace(type=str(output.type)))
        for output in program.outputs
        if output.buffer in written and output.name not in states
    ]
    boxes = _with_outputs(boxes, results)
    return fold(gather_parts(boxes) if folded else boxes, folded, form)


def _launch_boxes(form: FoldedForm) -> Iterator[Box]:
    """A launch that spans two layers is drawn in the first, so that every layer has one.

    The compiler counts it with the second. So where the first is not a stand-in, the later copies
    are handed on to the same launch a period later.
    """
    handed_on: dict[int, RepeatedLaunch] = {}
    boxes: dict[tuple[int, ...], Box] = {}
    for index, each in enumerate(form.repeated_launches):
        if (nodes := each.launch.nodes) not in boxes:  # The pieces of a cut weight share them.
            boxes[nodes] = _launch_box(form, each.launch)
        box, cut = boxes[nodes], each.copies.cut
        if cut and each.indices[1:] and layer_of(box.scope) not in cut.stand_ins:
            each, handed_on[index + each.indices.step] = each.part(0, 1), each.part(1)
        parts = [handed_on[index], each] if index in handed_on else [each]
        yield box._replace(
            origin=frozenset[int]().union(*(part.origin for part in parts)),
            launches=tuple(x for part in parts for x in part.indices),
        )


def _launch_box(form: FoldedForm, launch: Launch) -> Box:
    graph = form.fused
    members = [graph.nodes[node] for node in launch.nodes]
    work = [node for node in members if not isinstance(node.op, _NO_WORK)] or members
    operands = (graph[x] for x in dict.fromkeys(x for node in members for x in node.inputs))
    return Box(
        0,
        BoxKind.LAUNCH,
        plain(launch.name),
        plain(_home(*[node.scope for node in work])),
        frozenset(),
        holds=_held(graph, (x for x in operands if isinstance(x.op, Leaf))),
        members=tallied(op_name(graph, node, form.hir) for node in work),
        classes=launch.classes,
        parts=frozenset(node.title for node in members),
    )


def _home(*scopes: str) -> str:
    """The innermost scope that holds all of these that are in the first one's top-level scope."""
    paths = [scope.split("/") for scope in distinct(scopes)]
    levels = zip(*(path for path in paths if path[0] == paths[0][0]), strict=False)
    return join_scope(*(names[0] for names in takewhile(lambda x: len(set(x)) == 1, levels)))


def _with_outputs(boxes: list[Box], results: Sequence[tuple[str, Edge]]) -> list[Box]:
    origins = {box.id: box.origin for box in boxes}
    outputs = [
        Box(id, BoxKind.OUTPUT, plain(name), "", origins[edge.source], (edge,), "output", edge.type)
        for id, (name, edge) in enumerate(results, start=max(origins, default=0) + 1)
    ]
    return boxes + outputs


def _state_names(graph: Graph) -> set[str]:
    return {node.op.name for node in graph.nodes if isinstance(node.op, State)}


def _is_held(graph: Graph, node: Node) -> bool:
    """Every leaf but an input is, and so is whatever only lays out or decodes a weight."""
    if isinstance(node.op, Leaf):
        return not isinstance(node.op, Input)
    if not is_constant(graph, node.id):
        return False
    if isinstance(node.op, View | OnLoad):
        return _is_held(graph, graph[node.inputs[0]])
    return any(isinstance(graph[x].op, OnLoad) for x in graph.readers[node.id])


def _kind(node: Node) -> BoxKind:
    return BoxKind.VIEW if isinstance(node.op, View) else BoxKind.OP


def _held(graph: Graph, operands: Iterable[Node]) -> tuple[str, ...]:
    return tuple(_describe_held(graph, node) for node in operands if _is_held(graph, node))


def _describe_held(graph: Graph, node: Node) -> str:
    leaf = node
    while leaf.inputs:
        leaf = graph[leaf.inputs[0]]
    if isinstance(leaf.op, Constant):
        return f"{leaf.op.value:g}"
    if isinstance(leaf.op, Param) and node.shape:
        return f"weight {BufferType(node.shape, leaf.op.weight.format)}"
    label = "weight" if isinstance(leaf.op, Param) else leaf.op.label
    return f"{label} {node.type}" if node.shape else label
