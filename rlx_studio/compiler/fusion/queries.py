"""Graph queries for rules: who reads a node, and the walks that no pattern expresses."""

import math
from collections.abc import Callable, Iterable, Iterator

from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.primitives import Narrow, Reshape, View


def source(graph: Graph, node: int) -> Node:
    found = graph[node]
    return source(graph, found.inputs[0]) if isinstance(found.op, Reshape) else found


def viewed(graph: Graph, node: int) -> Node:
    """The node that this is a view of."""
    found = graph[node]
    return viewed(graph, found.inputs[0]) if isinstance(found.op, View) else found


def operands(graph: Graph, node: Node) -> list[Node]:
    return [source(graph, operand) for operand in node.inputs]


def readers(graph: Graph, node: Node) -> list[Node]:
    """Past any view but a slice, since a slice may be a launch."""
    found = []
    for reader in map(graph.__getitem__, graph.readers[node.id]):
        passes_on = isinstance(reader.op, View) and not isinstance(reader.op, Narrow)
        found += readers(graph, reader) if passes_on and reader.inputs[0] == node.id else [reader]
    return found


def is_output(graph: Graph, node: Node) -> bool:
    return any(source(graph, output).id == node.id for output in graph.outputs)


def read_once(graph: Graph, node: Node) -> bool:
    return len(readers(graph, node)) == 1 and not is_output(graph, node)


def only_reader(graph: Graph, node: Node) -> Node | None:
    return readers(graph, node)[0] if read_once(graph, node) else None


def also_read(graph: Graph, node: Node, by: Node) -> str:
    """The reason not to merge a node into one of its readers, if it has others."""
    others = [reader.title for reader in readers(graph, node) if reader is not by]
    if is_output(graph, node):
        return f"{node.title} is an output of the graph"
    return f"{node.title} is also read by {others[0]}" if others else ""


def unbroadcast(graph: Graph, node: Node) -> bool:
    return all(graph[operand].shape == node.shape for operand in node.inputs)


def earlier(graph: Graph, node: Node, kind: type[Op]) -> Iterator[Node]:
    """The nodes of a kind before this one, the nearest first."""
    return (graph[x] for x in reversed(range(node.id)) if isinstance(graph[x].op, kind))


def later(graph: Graph, node: Node, kind: type[Op]) -> Iterator[Node]:
    after = range(node.id + 1, len(graph.nodes))
    return (graph[x] for x in after if isinstance(graph[x].op, kind))


def upstream(graph: Graph, ends: Iterable[Node], includes: Callable[[Node], bool]) -> list[Node]:
    """These nodes, and those above them up to the first that are constant or not included."""
    found, pending = dict[int, Node](), list(ends)
    while pending:
        node = pending.pop()
        if node.id not in found:
            found[node.id] = node
            above = (graph[x] for x in node.inputs if x not in found and not is_constant(graph, x))
            pending += (x for x in above if x.inputs and includes(x))
    return list(found.values())


def rows(node: Node) -> int:
    return math.prod(node.shape[:-1])
