"""What must hold of a graph before it is compiled."""

from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.leaves import Constant, Input, Position, State
from rlx_studio.ir.primitives import RowRead, RowWrite


def verify(graph: Graph) -> None:
    """Raise `StudioError` for the first thing that is wrong."""
    names: set[str] = set()
    for index, node in enumerate(graph.nodes):
        if isinstance(node.op, Input | State):
            if node.op.name in names:
                raise StudioError(f"{graph.name}: two inputs are named {node.op.name!r}")
            names.add(node.op.name)
        if fault := _fault(graph, index, node):
            raise StudioError(f"{graph.name}: {join_scope(node.scope, node.title)} {fault}")
    if not graph.outputs:
        raise StudioError(f"{graph.name}: the graph has no output")


def _fault(graph: Graph, index: int, node: Node) -> str | None:
    if node.id != index or not all(0 <= operand < index for operand in node.inputs):
        return "is out of order"
    if node.type.size == 0:
        return f"is empty: {node.type}"
    if isinstance(node.op, RowRead | RowWrite):
        start = graph[node.inputs[-1]].op
        if not isinstance(start, Position | Constant):
            return "must start at the step's position, or at a constant"
    if isinstance(node.op, RowWrite):
        table = graph[node.inputs[0]]
        if not isinstance(table.op, State | RowWrite):
            return "writes in place, so its table must be state"
        if len(graph.readers[table.id]) > 1 or table.id in graph.outputs:
            return "overwrites a version of its table that is also read elsewhere"
    return None
