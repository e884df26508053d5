"""Matmul classes: prologue and epilogue fusion for matmuls and convolutions."""

from collections.abc import Iterator

from rlx_studio.compiler.classes.patterns import (
    CONSTANT,
    GATED_PROJECTIONS,
    VARIABLE,
    once,
    projection,
    quantising,
    residual,
    then,
    with_constant,
)
from rlx_studio.compiler.classes.sketches import gate_and_up
from rlx_studio.compiler.fusion.exemplar import EPS, WIDTH, Sketch, given
from rlx_studio.compiler.fusion.queries import also_read, read_once, readers, upstream
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, covering, together
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.fused import ExpertSum
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.pattern import ANY, REST, call, op, var
from rlx_studio.ir.primitives import ExpertMatMul, MatMul, Strided, View
from rlx_studio.ir.quantised import OnLoad
from rlx_studio.ir.spatial import BatchNorm, Conv

_MATMUL = op(MatMul).named("matmul")


def _biased(s: Sketch) -> Value:
    return s.linear(s.tokens(9), "proj") + s.weight("proj.bias", WIDTH)


@Rule("gemm_bias", Move.MERGE, with_constant("add", _MATMUL), _biased, priority=120)
def gemm_bias(graph: Graph, m: Nodes) -> Match:
    return together(m.ops, decline_reason=also_read(graph, m.matmul, m.root))


def _scaled(s: Sketch) -> Value:
    return s.linear(s.tokens(9), "proj") * s.weight("scale", WIDTH)


_SCALE = with_constant("mul", _MATMUL)


@Rule(
    "gemm_scale",
    Move.MERGE,
    then(_SCALE, with_constant("add", var("root"))) | _SCALE,
    _scaled,
    priority=130,
)
def gemm_scale(graph: Graph, m: Nodes) -> Match:
    return together(m.ops, decline_reason=also_read(graph, m.matmul, m.root))


_BIASED = once(with_constant("add", once(_MATMUL))).rearranged()

mat_mul_bias_gelu = Rule(
    "mat_mul_bias_gelu",
    Move.MERGE,
    call(("gelu", "gelu_approx"), _BIASED),
    lambda s: _biased(s).map("gelu"),
    priority=140,
)

mat_mul_bias_relu = Rule(
    "mat_mul_bias_relu",
    Move.MERGE,
    call("relu", _BIASED),
    lambda s: _biased(s).map("relu"),
    priority=150,
)

gemv_quant = quantising(
    "gemv_quant",
    projection(_MATMUL),
    lambda s: s.linear(s.linear(s.tokens(1), "low_rank"), "proj"),
    priority=550,
)


def _normalised_convolution(s: Sketch) -> Value:
    image, filters = s.input("image", 1, 4, 8, 8), s.weight("filters", 8, 4, 3, 3)
    statistics = (s.weight(name, 8) for name in ("gain", "bias", "mean", "variance"))
    conv = image.apply(Conv((1, 1), ((1, 1), (1, 1))), filters, name="conv")
    return conv.apply(BatchNorm(EPS), *statistics, name="batch_norm").map("relu")


def _slides(graph: Graph, node: Node) -> bool:
    if isinstance(node.op, Strided):
        return True
    return isinstance(node.op, View) and _slides(graph, graph[node.inputs[0]])


_CONV = op(MatMul, ANY, ANY.where(_slides, "a sliding window"), ...).named("matmul")
_CONV_NORM = with_constant("add", once(with_constant("mul", once(projection(_CONV)))))
"""A convolution, any bias, and the multiply and add that a batch norm comes to."""

conv_batch_norm = Rule(
    "conv_batch_norm", Move.MERGE, _CONV_NORM, _normalised_convolution, priority=100
)

conv_batch_norm_relu = Rule(
    "conv_batch_norm_relu",
    Move.MERGE,
    call("relu", once(_CONV_NORM).reshaped()),
    _normalised_convolution,
    priority=110,
)


def _skip_connection(s: Sketch) -> Value:
    x = s.tokens(9)
    return x + s.linear(x, "proj")


_RESIDUAL = residual((projection(_MATMUL) | _CONV_NORM).named("linear").reshaped(), VARIABLE)


@Rule("mat_mul_residual", Move.MERGE, _RESIDUAL, _skip_connection, priority=380)
def mat_mul_residual(graph: Graph, m: Nodes) -> Match:
    """If both terms are matmuls, the add goes to the later, unless something else reads that."""
    ways = _RESIDUAL.matches(graph, m.root)
    best = max(ways, key=lambda way: (read_once(graph, way.linear), way.matmul.id))
    return together(best.ops, decline_reason=also_read(graph, best.linear, m.root))


def _standardised(s: Sketch) -> Value:
    return s.linear((s.tokens(9) - s.weight("mean", WIDTH)) / s.weight("spread", WIDTH), "proj")


_AFFINE = once(call(("add", "sub", "mul", "div"), VARIABLE, CONSTANT) | CONSTANT - VARIABLE)


@Rule(
    "affine_input_fold",
    Move.MERGE,
    op(MatMul, var("x").viewed(), var("y").viewed(), ...),
    _standardised,
    priority=390,
)
def affine_input_fold(graph: Graph, m: Nodes) -> Match | None:
    def affine(node: Node) -> bool:
        return bool(_AFFINE.match(graph, node))

    prologue = upstream(graph, filter(affine, (m.x, m.y)), affine)
    return together([*prologue, m.root]) if prologue else None


def _in_blocks(_: Graph, weight: Node) -> bool:
    return isinstance(weight.op, Param) and weight.op.weight.format.block.values > 1


def _expanded_first(m: Values) -> Value:
    return m.x.apply(m.root.op, m.weight.map("copy", name="dequantise"), *m.rest)


_PACKED = ANY.where(_in_blocks, "a weight in a block format").viewed(View | OnLoad).named("weight")

gemm_dequant_inkernel = Rule(
    "gemm_dequant_inkernel",
    Move.REWRITE,
    op(MatMul | ExpertMatMul | ExpertSum, var("x"), _PACKED, REST),
    given(lambda s: s.linear(s.tokens(1), "proj"), weights="q8_0"),
    priority=200,
    otherwise=_expanded_first,
)

merged_gate_up = Rule(
    "merged_gate_up",
    Move.MERGE,
    GATED_PROJECTIONS,
    gate_and_up,
    priority=280,
    site=covering("gate", "up"),
)


def sibling_projections(graph: Graph, matmul: Node) -> Iterator[Node]:
    """Its layer's matmuls of this one's activation by weights, other than a gate and its up."""
    return (
        node
        for node in map(graph.__getitem__, graph.readers[matmul.inputs[0]])
        if isinstance(node.op, MatMul)
        and node.inputs[0] == matmul.inputs[0]
        and graph.layers[node.id] == graph.layers[matmul.id]
        and is_constant(graph, node.inputs[1])
        and not _is_gate_or_up(graph, node)
    )


def _is_gate_or_up(graph: Graph, matmul: Node) -> bool:
    """The product is at most a bias and an activation away."""
    node = matmul
    for _ in range(3):
        if len(following := readers(graph, node)) != 1:
            break
        (node,) = following
        if m := GATED_PROJECTIONS.match(graph, node):
            return matmul is m.gate or matmul is m.up
    return False


def _qkv(s: Sketch) -> dict[str, Value]:
    x = s.tokens(1)
    return {name: s.linear(x, f"{name}_proj") for name in "qkv"}


@Rule("merged_qkv", Move.MERGE, op(MatMul), _qkv, priority=290)
def merged_qkv(graph: Graph, m: Nodes) -> Match | None:
    if next(sibling_projections(graph, m.root), None) is not m.root:
        return None
    siblings = list(sibling_projections(graph, m.root))
    several = len({node.origin for node in siblings}) > 1  # not the pieces of one split matmul
    return together(siblings) if several else None
