from rlx_studio.compiler.fusion.edges import operands, read_once, source
from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.ir.composites import Rope
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import MatMul, RowWrite

rope = recognising("rope", Rope)


@rule("rope_kv_append", Move.MERGE, RowWrite)
def rope_kv_append(graph: Graph, write: Node) -> Match | None:
    key = source(graph, write.inputs[1])
    return together([key, write]) if isinstance(key.op, Rope) and read_once(graph, key) else None


@rule("rope_qk_one_launch", Move.MERGE, Rope)
def rope_qk_one_launch(graph: Graph, key: Node) -> Match | None:
    earlier = (graph[node] for node in reversed(range(key.id)))
    query = next((node for node in earlier if isinstance(node.op, Rope)), None)
    if query is None or query.shape[-1] != key.shape[-1]:
        return None
    same_tables = _tables(graph, query) == _tables(graph, key)
    siblings = _projected_from(graph, query) == _projected_from(graph, key)
    return together([query, key]) if same_tables and siblings else None


def _tables(graph: Graph, rotation: Node) -> list[object]:
    """Folding gives each rotation its own node for the same table, so weights compare by value."""
    return [(table.op, table.inputs) for table in operands(graph, rotation)[1:]]


def _projected_from(graph: Graph, node: Node) -> int | None:
    """The activation that the nearest matmul above this node reads."""
    while node.inputs and not isinstance(node.op, MatMul):
        node = graph[node.inputs[0]]
    return node.inputs[0] if node.inputs else None
