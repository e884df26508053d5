"""Splits the tables and logits that are larger than one binding may be.

A matmul whose weight alone is too large is split later, once it has been fused.
"""

from collections.abc import Sequence
from functools import lru_cache

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.kernels.split_weights import row_spans
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import Concat, Gather, MatMul
from rlx_studio.ir.rewrite import keep_only
from rlx_studio.ir.types import BufferType
from rlx_studio.ir.weights import Weight


@lru_cache(GRAPH_CACHE_SIZE)
def split_large_tensors(graph: Graph, limit: int) -> Graph:
    """An output that is too large is given as parts of one name, to be joined on the last axis."""
    if not any(_pieces(graph, node, limit) for node in graph.nodes):
        return graph
    builder, values, parts = Builder(), list[Value](), dict[int, list[Value]]()
    for node in graph.nodes:
        first_new, operands = len(builder.nodes), [values[x] for x in node.inputs]
        if pieces := _pieces(graph, node, limit):
            parts[node.id] = _on_pieces(node, operands, [piece for _, piece in pieces])
            values.append(_joined(node, operands, parts[node.id], [start for start, _ in pieces]))
        else:
            values.append(builder.add(node.op, *operands))
        for new in builder.nodes[first_new:]:
            builder.nodes[new.id] = node._replace(
                id=new.id, op=new.op, inputs=new.inputs, type=new.type
            )

    outputs = []
    for name, output in zip(graph.output_names, graph.outputs, strict=True):
        apart = graph[output].type.nbytes > limit and isinstance(values[output].op, Concat)
        given = parts[output] if apart and output in parts else [values[output]]
        outputs += [(name, value.id) for value in given]
    names, ids = zip(*outputs, strict=True)
    unread = {
        values[x.id].id
        for x in graph.nodes
        if not graph.readers[x.id] and x.id not in graph.outputs
    }
    return keep_only(Graph(graph.name, tuple(builder.nodes), ids, names), unread)


def _weight_operand(node: Node) -> int:
    return 0 if isinstance(node.op, Gather) else 1


def _pieces(graph: Graph, node: Node, limit: int) -> list[tuple[int, Weight]]:
    """Spans of the rows of the node's weight, each with its first row; none if it all fits."""
    if not isinstance(node.op, MatMul | Gather):
        return []
    table = graph[node.inputs[_weight_operand(node)]]
    if not isinstance(table.op, Param):
        return []
    weight = table.op.weight
    largest = BufferType(table.shape, weight.format).nbytes
    if isinstance(node.op, MatMul):
        if node.type.nbytes <= limit or len(table.shape) > 2:
            return []
        largest = max(largest, node.type.nbytes)
    spans = row_spans(table.shape[0], largest, limit) if largest > limit else []
    return [(span.start, weight.rows(span.start, len(span))) for span in spans]


def _on_pieces(node: Node, operands: Sequence[Value], pieces: list[Weight]) -> list[Value]:
    builder = operands[0].builder
    if isinstance(node.op, MatMul):
        return [builder.add(node.op, operands[0], builder.add(Param(x))) for x in pieces]
    last_row = sum(piece.shape[0] for piece in pieces) - 1
    rows = operands[1].map("min", last_row).map("remainder", pieces[0].shape[0])
    return [builder.add(node.op, builder.add(Param(x)), rows) for x in pieces]


def _joined(node: Node, operands: Sequence[Value], parts: list[Value], starts: list[int]) -> Value:
    """A matmul's parts lie side by side. Of a lookup's, each id picks the one with its row."""
    if isinstance(node.op, MatMul):
        return parts[0].builder.concat(parts, axis=-1)
    ids, joined = operands[-1], parts[0]
    ids = ids.reshape(*ids.shape, *[1] * (len(node.shape) - len(ids.shape)))
    for start, part in zip(starts[1:], parts[1:], strict=True):
        joined = ids.map("lt", start).map("where", joined, part)
    return joined
