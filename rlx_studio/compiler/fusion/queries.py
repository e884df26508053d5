"""Questions that rules ask of a graph. They look through reshapes, and some through more."""

import math
from collections.abc import Callable, Iterable

from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.primitives import MatMul, Narrow, Pointwise, Reshape, Transpose, View


def source(graph: Graph, node: int) -> Node:
    found = graph[node]
    return source(graph, found.inputs[0]) if isinstance(found.op, Reshape) else found


def rearranged(graph: Graph, node: int) -> Node:
    """The node whose elements these are, all of them, in any order."""
    found = graph[node]
    return (
        rearranged(graph, found.inputs[0]) if isinstance(found.op, Reshape | Transpose) else found
    )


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
    """The objection to merging a node into one of its readers, if it has others."""
    others = [reader.title for reader in readers(graph, node) if reader is not by]
    if is_output(graph, node):
        return f"{node.title} is an output of the graph"
    return f"{node.title} is also read by {others[0]}" if others else ""


def previous(graph: Graph, node: Node, kind: type[Op]) -> Node | None:
    """The nearest earlier node of a kind."""
    earlier = (graph[x] for x in reversed(range(node.id)))
    return next((found for found in earlier if isinstance(found.op, kind)), None)


def applies(node: Node, *functions: str) -> bool:
    return isinstance(node.op, Pointwise) and node.op.function in functions


def unbroadcast(graph: Graph, node: Node) -> bool:
    return all(graph[operand].shape == node.shape for operand in node.inputs)


def before_constant(
    graph: Graph, node: Node, *functions: str, scalar: bool = False, alone: bool = True
) -> Node | None:
    """The node to which this one applies a constant number or vector; if `alone`, by itself."""
    if applies(node, *functions) and len(node.inputs) == 2:
        for value, constant in (node.inputs, node.inputs[::-1]):
            axes = sum(length > 1 for length in graph[constant].shape)
            found = rearranged(graph, value)
            if (
                axes <= (not scalar)
                and found.type.size == node.type.size
                and is_constant(graph, constant)
                and not is_constant(graph, value)
                and (read_once(graph, found) or not alone)
            ):
                return found
    return None


def biased_matmul(graph: Graph, add: Node) -> Node | None:
    matmul = before_constant(graph, add, "add")
    return matmul if matmul and isinstance(matmul.op, MatMul) else None


def projection(graph: Graph, result: Node) -> list[Node]:
    """The matmul, and any bias after it, that give this result."""
    if matmul := biased_matmul(graph, result):
        return [matmul, result]
    return [result] if isinstance(result.op, MatMul) else []


def sole_projection(graph: Graph, result: Node) -> list[Node]:
    return projection(graph, result) if read_once(graph, result) else []


def activations_behind(graph: Graph, node: Node, depth: int = 2) -> set[int]:
    """What the nearest matmuls above a node's first operand read. Empty if there are none."""
    found = set[int]()
    while node.inputs and len(found) < depth:
        if isinstance(node.op, MatMul):
            found.add(node.inputs[0])
        if applies(node, "add") and not biased_matmul(graph, node):
            break
        node = graph[node.inputs[0]]
    return found


def are_siblings(graph: Graph, a: Node, b: Node) -> bool:
    """Whether both come from projections of one activation, or both from none."""
    first, second = activations_behind(graph, a), activations_behind(graph, b)
    return first == second or not first.isdisjoint(second)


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
