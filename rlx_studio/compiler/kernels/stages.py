"""A kernel's branches: one for each part of its body that shares no result with another."""

from collections.abc import Iterator
from functools import partial

from rlx_studio.compiler.kernels.anchors import FORMERS, form_stage
from rlx_studio.compiler.kernels.anchors.builder import StageBuilder
from rlx_studio.compiler.kernels.chains import form_chain
from rlx_studio.compiler.kernels.expressions import FormingError, Given
from rlx_studio.ir.composites import Rope
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.kernel import Binding, Chain, Kernel, Load, Stage
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.opaque import opaque_ops
from rlx_studio.ir.primitives import MatMul
from rlx_studio.ir.rewrite import lower


def form_kernel(body: Graph, bindings: tuple[Binding, ...], intermediate_bytes: int) -> Kernel:
    """A part that is no single stage becomes a chain, if there is workgroup memory to spend."""
    if opaque := opaque_ops(body):
        if len(body.outputs) > 1 or opaque != [body[body.outputs[0]].op]:
            raise FormingError(f"{opaque[0].label} is opaque")
        return Kernel(body, bindings, ())
    graph = lower(body, whole=lambda op: type(op) in FORMERS)
    slots = {binding.name: slot for slot, binding in enumerate(bindings)}
    given: dict[int, Given] = {
        node.id: partial(Load, node.dtype, slots[node.op.name])
        for node in graph.nodes
        if isinstance(node.op, Input)
    }
    stored = list(zip(graph.outputs, graph.output_names, strict=True))
    parts = list(_connected_parts(graph))
    pair_stride = 0 if intermediate_bytes else _rotation_stride(body)
    branches, intermediates = list[Stage | Chain](), list[Binding]()
    for part in parts:
        anchors = [node for node in part if type(node.op) in FORMERS]
        outputs = [(graph[x], slots[name]) for x, name in stored if graph[x] in part]
        try:
            branches.append(form_stage(StageBuilder(graph, given, anchors, outputs)))
        except FormingError:
            if pair_stride and _can_pair(anchors, pair_stride):
                branches.append(
                    form_stage(StageBuilder(graph, given, anchors, outputs, pair_stride))
                )
                continue
            if not intermediate_bytes:
                raise
            first_slot, room = len(bindings) + len(intermediates), intermediate_bytes // len(parts)
            chain, arrays = form_chain(graph, given, anchors, outputs, first_slot, room)
            branches.append(chain)
            intermediates += arrays
    return Kernel(body, bindings, tuple(branches), tuple(intermediates))


def _rotation_stride(body: Graph) -> int:
    """How far apart the two elements lie that a rotation in the body mixes, if it has one."""
    rotations = ((x.op, x.shape[-1]) for x in body.nodes if isinstance(x.op, Rope))
    return next((1 if op.interleaved else width // 2 for op, width in rotations), 0)


def _can_pair(anchors: list[Node], pair_stride: int) -> bool:
    whole_pairs = (
        isinstance(x.op, MatMul) and x.shape[-1] % (2 * pair_stride) == 0 for x in anchors
    )
    return bool(anchors) and all(whole_pairs)


def _connected_parts(graph: Graph) -> Iterator[list[Node]]:
    """Anchors and outputs, grouped where one depends on another. What lies between them is
    evaluated wherever it is read."""
    parts: dict[int, frozenset[int]] = {}
    above: list[frozenset[int]] = []
    for node in graph.nodes:
        sources = frozenset[int]().union(*(above[operand] for operand in node.inputs))
        if type(node.op) in FORMERS or node.id in graph.outputs:
            joined = frozenset({node.id}).union(*(parts[source] for source in sources))
            parts |= dict.fromkeys(joined, joined)
            sources = frozenset({node.id})
        above.append(sources)
    for part in dict.fromkeys(parts.values()):
        yield [graph[node] for node in sorted(part)]
