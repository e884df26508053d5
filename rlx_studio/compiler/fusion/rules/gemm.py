from rlx_studio.compiler.fusion.edges import (
    applies,
    biased_matmul,
    operands,
    projection,
    readers,
    source,
    unbroadcast,
)
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.compiler.fusion.rules.activation import gated_projections
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import MatMul, Pointwise


@rule("gemm_bias", Move.MERGE, Pointwise)
def gemm_bias(graph: Graph, add: Node) -> Match | None:
    matmul = biased_matmul(graph, add)
    return together([matmul, add]) if matmul else None


@rule("mat_mul_bias_gelu", Move.MERGE, Pointwise)
def mat_mul_bias_gelu(graph: Graph, gelu: Node) -> Match | None:
    if not applies(gelu, "gelu", "gelu_approx"):
        return None
    linear = projection(graph, source(graph, gelu.inputs[0]))
    return together([*linear, gelu]) if len(linear) == 2 else None


@rule("mat_mul_residual", Move.MERGE, Pointwise)
def mat_mul_residual(graph: Graph, add: Node) -> Match | None:
    if not applies(add, "add") or not unbroadcast(graph, add) or biased_matmul(graph, add):
        return None
    linears = [linear for term in operands(graph, add) if (linear := projection(graph, term))]
    return together([*max(linears, key=lambda linear: linear[0].id), add]) if linears else None


@rule("merged_gate_up", Move.MERGE, Pointwise)
def merged_gate_up(graph: Graph, product: Node) -> Match | None:
    if not (found := gated_projections(graph, product)):
        return None
    _, gate, up = found
    return together([gate[0], up[0]])


@rule("merged_qkv", Move.MERGE, MatMul)
def merged_qkv(graph: Graph, first: Node) -> Match | None:
    siblings = [
        node
        for node in map(graph.__getitem__, graph.readers[first.inputs[0]])
        if isinstance(node.op, MatMul)
        and node.inputs[0] == first.inputs[0]
        and _is_weight(graph, node.inputs[1])
        and not _is_gate_or_up(graph, node)
    ]
    several = len({node.origin for node in siblings}) > 1  # not the pieces of one split matmul
    return together(siblings) if several and siblings[0] is first else None


def _is_weight(graph: Graph, node: int) -> bool:
    op, inputs = graph[node].op, graph[node].inputs
    return isinstance(op, Param) or (len(inputs) == 1 and _is_weight(graph, inputs[0]))


def _is_gate_or_up(graph: Graph, matmul: Node) -> bool:
    """The product is at most a bias and an activation away."""
    node = matmul
    for _ in range(3):
        if len(following := readers(graph, node)) != 1:
            break
        (node,) = following
        if found := gated_projections(graph, node):
            return matmul in (found[1][0], found[2][0])
    return False
