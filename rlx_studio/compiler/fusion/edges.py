"""Questions that rules ask of a graph. All of them look through reshapes."""

from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import MatMul, Pointwise, Reshape


def source(graph: Graph, node: int) -> Node:
    found = graph[node]
    return source(graph, found.inputs[0]) if isinstance(found.op, Reshape) else found


def operands(graph: Graph, node: Node) -> list[Node]:
    return [source(graph, operand) for operand in node.inputs]


def readers(graph: Graph, node: Node) -> list[Node]:
    found = []
    for reader in map(graph.__getitem__, graph.readers[node.id]):
        found += readers(graph, reader) if isinstance(reader.op, Reshape) else [reader]
    return found


def is_output(graph: Graph, node: Node) -> bool:
    return any(source(graph, output).id == node.id for output in graph.outputs)


def read_once(graph: Graph, node: Node) -> bool:
    return len(readers(graph, node)) == 1 and not is_output(graph, node)


def applies(node: Node, *functions: str) -> bool:
    return isinstance(node.op, Pointwise) and node.op.function in functions


def unbroadcast(graph: Graph, node: Node) -> bool:
    return all(graph[operand].shape == node.shape for operand in node.inputs)


def biased_matmul(graph: Graph, add: Node) -> Node | None:
    """The matmul to which this node, its only reader, adds a constant row."""
    if applies(add, "add"):
        for product, bias in (add.inputs, add.inputs[::-1]):
            matmul, row = source(graph, product), graph[bias]
            if (
                isinstance(matmul.op, MatMul)
                and isinstance(source(graph, bias).op, Param)
                and row.shape[-1:] == matmul.shape[-1:] == add.shape[-1:] == (row.type.size,)
                and read_once(graph, matmul)
            ):
                return matmul
    return None


def projection(graph: Graph, result: Node) -> list[Node]:
    """The matmul, and any bias after it, that give this result to a single reader."""
    if not read_once(graph, result):
        return []
    if matmul := biased_matmul(graph, result):
        return [matmul, result]
    return [result] if isinstance(result.op, MatMul) else []
