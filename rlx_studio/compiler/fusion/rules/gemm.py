"""Matmuls and convolutions, with what their loads and stores can do on the way."""

from collections.abc import Iterator

from rlx_studio.compiler.fusion.queries import (
    also_read,
    applies,
    before_constant,
    biased_matmul,
    operands,
    projection,
    read_once,
    readers,
    rearranged,
    sole_projection,
    unbroadcast,
    upstream,
    viewed,
)
from rlx_studio.compiler.fusion.rule import Match, Move, Rule, rule, together
from rlx_studio.compiler.fusion.rules.activation import gated_projections
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.fused import ExpertSum
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import ExpertMatMul, MatMul, Pointwise, Strided, View


@rule("gemm_bias", Move.MERGE, Pointwise)
def gemm_bias(graph: Graph, add: Node) -> Match | None:
    matmul = before_constant(graph, add, "add", alone=False)
    if matmul is None or not isinstance(matmul.op, MatMul):
        return None
    return together([matmul, add], objection=also_read(graph, matmul, add))


@rule("gemm_scale", Move.MERGE, Pointwise)
def gemm_scale(graph: Graph, scale: Node) -> Match | None:
    matmul = before_constant(graph, scale, "mul", alone=False)
    if matmul is None or not isinstance(matmul.op, MatMul):
        return None
    bias = [x for x in readers(graph, scale) if before_constant(graph, x, "add") is scale]
    return together([matmul, scale, *bias], objection=also_read(graph, matmul, scale))


def _biased_then(class_id: str, *functions: str) -> Rule:
    def find(graph: Graph, activation: Node) -> Match | None:
        if not applies(activation, *functions):
            return None
        linear = sole_projection(graph, rearranged(graph, activation.inputs[0]))
        return together([*linear, activation]) if len(linear) == 2 else None

    return Rule(class_id, Move.MERGE, (Pointwise,), find)


mat_mul_bias_gelu = _biased_then("mat_mul_bias_gelu", "gelu", "gelu_approx")
mat_mul_bias_relu = _biased_then("mat_mul_bias_relu", "relu")


def _normalised_conv(graph: Graph, shift: Node) -> list[Node]:
    """A convolution, any bias, and the multiply and add that a batch norm comes to."""
    scale = before_constant(graph, shift, "add")
    result = scale and before_constant(graph, scale, "mul")
    conv = projection(graph, result) if result else []
    return [*conv, scale, shift] if scale and conv and _slides(graph, conv[0].inputs[1]) else []


def _slides(graph: Graph, node: int) -> bool:
    op, inputs = graph[node].op, graph[node].inputs
    return isinstance(op, Strided) or (isinstance(op, View) and _slides(graph, inputs[0]))


@rule("conv_batch_norm", Move.MERGE, Pointwise)
def conv_batch_norm(graph: Graph, shift: Node) -> Match | None:
    return together(nodes) if (nodes := _normalised_conv(graph, shift)) else None


@rule("conv_batch_norm_relu", Move.MERGE, Pointwise)
def conv_batch_norm_relu(graph: Graph, relu: Node) -> Match | None:
    if not applies(relu, "relu") or not read_once(graph, shift := operands(graph, relu)[0]):
        return None
    return together([*nodes, relu]) if (nodes := _normalised_conv(graph, shift)) else None


@rule("mat_mul_residual", Move.MERGE, Pointwise)
def mat_mul_residual(graph: Graph, add: Node) -> Match | None:
    if not applies(add, "add") or not unbroadcast(graph, add) or biased_matmul(graph, add):
        return None
    terms = (projection(graph, x) or _normalised_conv(graph, x) for x in operands(graph, add))
    linears = list(filter(None, terms))
    if not linears or any(is_constant(graph, operand) for operand in add.inputs):
        return None
    latest = max(linears, key=lambda linear: (read_once(graph, linear[-1]), linear[0].id))
    return together([*latest, add], objection=also_read(graph, latest[-1], add))


@rule("affine_input_fold", Move.MERGE, MatMul)
def affine_input_fold(graph: Graph, matmul: Node) -> Match | None:
    def affine(node: Node) -> bool:
        constants = [is_constant(graph, operand) for operand in node.inputs]
        either_way = applies(node, "add", "sub", "mul") and sum(constants) == 1
        divided = applies(node, "div") and constants == [False, True]
        return (either_way or divided) and read_once(graph, node)

    ends = filter(affine, (viewed(graph, operand) for operand in matmul.inputs[:2]))
    return together([*nodes, matmul]) if (nodes := upstream(graph, ends, affine)) else None


def _expanded_first(matmul: Value) -> Value:
    x, weight, *rest = matmul.operands
    return x.apply(matmul.op, weight.map("copy", name="dequantise"), *rest)


@rule(
    "gemm_dequant_inkernel",
    Move.REWRITE,
    MatMul,
    ExpertMatMul,
    ExpertSum,
    otherwise=_expanded_first,
)
def gemm_dequant_inkernel(graph: Graph, matmul: Node) -> Match | None:
    stored = viewed(graph, matmul.inputs[1]).op
    in_blocks = isinstance(stored, Param) and stored.weight.format.block.values > 1
    return together([matmul]) if in_blocks else None


@rule("merged_gate_up", Move.MERGE, Pointwise)
def merged_gate_up(graph: Graph, product: Node) -> Match | None:
    if not (found := gated_projections(graph, product)):
        return None
    _, gate, up = found
    return together([gate[0], up[0]])


def sibling_projections(graph: Graph, matmul: Node) -> Iterator[Node]:
    """The matmuls of this one's activation by weights, other than a gate and its up."""
    return (
        node
        for node in map(graph.__getitem__, graph.readers[matmul.inputs[0]])
        if isinstance(node.op, MatMul)
        and node.inputs[0] == matmul.inputs[0]
        and is_constant(graph, node.inputs[1])
        and not _is_gate_or_up(graph, node)
    )


@rule("merged_qkv", Move.MERGE, MatMul)
def merged_qkv(graph: Graph, first: Node) -> Match | None:
    if next(sibling_projections(graph, first), None) is not first:
        return None
    siblings = list(sibling_projections(graph, first))
    several = len({node.origin for node in siblings}) > 1  # not the pieces of one split matmul
    return together(siblings) if several else None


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
