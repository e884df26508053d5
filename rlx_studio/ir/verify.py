"""The graph verifier: invariants that must hold before a graph is compiled."""

from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.leaves import Constant, Input, Param, Position, State
from rlx_studio.ir.primitives import RowRead, RowWrite, View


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
    return _write_fault(graph, node) if isinstance(node.op, RowWrite) else None


def _write_fault(graph: Graph, write: Node) -> str | None:
    """A write is in place, so whatever reads the table as it was must come before it."""
    table = graph[write.inputs[0]]
    if isinstance(table.op, Input | Param | View):
        return "writes in place, so its table must be state, or computed for it"
    readers = _computing_readers(graph, table.id) - {write.id}
    ancestors = set(write.inputs[1:])
    for node in reversed(graph.nodes[min(readers, default=write.id) : write.id]):
        if node.id in ancestors:
            ancestors.update(node.inputs)
    if table.id in graph.outputs or not readers <= ancestors:
        return "overwrites a version of its table that is also read elsewhere"
    return None


def _computing_readers(graph: Graph, node: int) -> set[int]:
    found = set[int]()
    for reader in graph.readers[node]:
        passes_on = isinstance(graph[reader].op, View) and reader not in graph.outputs
        found |= _computing_readers(graph, reader) if passes_on else {reader}
    return found
