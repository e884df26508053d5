from rlx_studio.compiler.fusion.edges import is_output, read_once, source
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.compiler.fusion.slicing import slice_earlier
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Leaf
from rlx_studio.ir.primitives import MatMul, Narrow, RowWrite, View


@rule("strided_read", Move.INLINE, Narrow)
def strided_read(graph: Graph, narrow: Node) -> Match | None:
    return None if is_output(graph, narrow) else together([narrow])


@rule("row_write", Move.MERGE, RowWrite)
def row_write(graph: Graph, write: Node) -> Match | None:
    rows = source(graph, write.inputs[1])
    computed = not isinstance(rows.op, Leaf | View | RowWrite)
    alone = read_once(graph, rows) and read_once(graph, graph[write.inputs[0]])
    return together([rows, write]) if computed and alone else None


@rule("last_layer_rows", Move.REWRITE, Narrow)
def last_layer_rows(graph: Graph, narrow: Node) -> Match | None:
    match = slice_earlier(graph, narrow)
    saves_a_matmul = any(isinstance(graph[node].op, MatMul) for node in match.nodes)
    return match if saves_a_matmul else None
