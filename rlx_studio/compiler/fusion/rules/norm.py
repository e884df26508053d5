"""Norms, and the residual stream around them."""

from functools import partial

from rlx_studio.compiler.fusion.queries import (
    applies,
    before_constant,
    is_output,
    operands,
    previous,
    read_once,
    readers,
    rows,
    source,
    unbroadcast,
    upstream,
    viewed,
)
from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.compiler.fusion.rule import Match, Move, Rule, rule, together
from rlx_studio.compiler.fusion.rules.activation import gated
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm, RmsNorm, Softmax
from rlx_studio.ir.fused import NormedMatMul
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Constant
from rlx_studio.ir.primitives import Gather, MatMul, Narrow, Pointwise

layer_norm = recognising("layer_norm", LayerNorm)
norm_weight = recognising("norm_weight", RmsNorm)


def is_residual(graph: Graph, node: Node) -> bool:
    return applies(node, "add") and unbroadcast(graph, node)


@rule("add_norm", Move.MERGE, RmsNorm)
def add_norm(graph: Graph, norm: Node) -> Match | None:
    add = source(graph, norm.inputs[0])
    if not applies(add, "add"):
        return None
    smaller = [graph[x].type for x in add.inputs if graph[x].shape != add.shape]
    objection = f"{add.title} broadcasts {smaller[0]} to {add.type}" if smaller else ""
    constant = any(is_constant(graph, operand) for operand in add.inputs)
    return None if smaller and constant else together([add, norm], objection=objection)


@rule("norm_then_add", Move.MERGE, RmsNorm)
def norm_then_add(graph: Graph, norm: Node) -> Match | None:
    if read_once(graph, norm) and is_residual(graph, add := readers(graph, norm)[0]):
        return together([norm, add])
    return None


@rule("norm_scale", Move.MERGE, Pointwise)
def norm_scale(graph: Graph, product: Node) -> Match | None:
    norm = before_constant(graph, product, "mul", scalar=True)
    return together([norm, product]) if norm and isinstance(norm.op, RmsNorm) else None


@rule("norm_weight_offset", Move.INLINE, Pointwise)
def norm_weight_offset(graph: Graph, gain: Node) -> Match | None:
    offset = applies(gain, "add") and Constant(1) in (x.op for x in operands(graph, gain))
    norms = [isinstance(x.op, RmsNorm | NormedMatMul) for x in readers(graph, gain)]
    only_a_gain = norms and all(norms) and not is_output(graph, gain)
    return together([gain]) if offset and only_a_gain and is_constant(graph, gain.id) else None


def _lookup(graph: Graph, node: Node) -> list[Node]:
    """The embedding lookup that gives this, and any scale after it."""
    unscaled = before_constant(graph, node, "mul", scalar=True) or node
    return [unscaled, node] if isinstance(unscaled.op, Gather) else []


@rule("embed_scale", Move.MERGE, Pointwise)
def embed_scale(graph: Graph, product: Node) -> Match | None:
    return together(nodes) if (nodes := _lookup(graph, product)) else None


@rule("embed_norm", Move.MERGE, RmsNorm)
def embed_norm(graph: Graph, norm: Node) -> Match | None:
    nodes = _lookup(graph, source(graph, norm.inputs[0]))
    return together([*nodes, norm]) if nodes else None


def gated_heads(graph: Graph, product: Node) -> tuple[Node, Node] | None:
    """The SiLU and the norm of `rms_norm(o) * silu(z)`."""
    factors = gated(graph, product)
    normed = factors and isinstance(factors[1].op, RmsNorm) and read_once(graph, factors[1])
    return factors if normed and factors and applies(factors[0], "silu") else None


@rule("gated_norm", Move.MERGE, Pointwise)
def gated_norm(graph: Graph, product: Node) -> Match | None:
    return together([*factors, product]) if (factors := gated_heads(graph, product)) else None


@rule("dual_norm", Move.MERGE, RmsNorm, leftovers_only=True)
def dual_norm(graph: Graph, second: Node) -> Match | None:
    first = previous(graph, second, RmsNorm)
    if first is None or not all(
        isinstance(viewed(graph, x.inputs[0]).op, MatMul) for x in (first, second)
    ):
        return None
    same_input = len({viewed(graph, x.inputs[0]).inputs[0] for x in (first, second)}) == 1
    return together([first, second]) if same_input else None


@rule("attn_residual_norm", Move.MERGE, RmsNorm, chains=True)
def attn_residual_norm(graph: Graph, norm: Node) -> Match | None:
    """`rms_norm(softmax(query · rms_norm(residuals)) · residuals)`."""
    mix = source(graph, norm.inputs[0])
    if not isinstance(mix.op, MatMul) or not isinstance(source(graph, mix.inputs[0]).op, Softmax):
        return None
    stack, weights = viewed(graph, mix.inputs[1]), source(graph, mix.inputs[0])
    scores = source(graph, weights.inputs[0])
    keys = source(graph, scores.inputs[0]) if isinstance(scores.op, MatMul) else scores
    scored = isinstance(keys.op, RmsNorm) and source(graph, keys.inputs[0]) is stack
    return together([keys, scores, weights, mix, norm]) if scored else None


@rule("allreduce_norm", Move.MERGE, RmsNorm)
def allreduce_norm(graph: Graph, norm: Node) -> Match | None:
    """A rank's partial result is a matmul of its own slice of one activation."""
    residual = source(graph, norm.inputs[0])
    if not is_residual(graph, residual):
        return None
    adds = upstream(graph, [residual], lambda x: is_residual(graph, x) and read_once(graph, x))
    terms = (x for add in adds for x in operands(graph, add) if isinstance(x.op, MatMul))
    shards = [x for term in terms if isinstance((x := graph[term.inputs[0]]).op, Narrow)]
    one_projection = len(shards) > 1 and len({shard.inputs for shard in shards}) == 1
    return together([*adds, norm]) if one_projection else None


@rule("compensated_residual", Move.REWRITE, Pointwise)
def compensated_residual(graph: Graph, add: Node) -> Match | None:
    """An add to a stream that is itself a sum, and that a norm also reads."""
    if is_residual(graph, add):
        for place, stream in enumerate(map(graph.__getitem__, add.inputs)):
            normed = any(isinstance(x.op, RmsNorm | LayerNorm) for x in readers(graph, stream))
            if normed and is_residual(graph, stream):
                return together([add], into=partial(_carrying, place=place))
    return None


def _carrying(total: Value, place: int) -> Value:
    """Fast2Sum: what the stream's last add lost is added to the next term."""
    stream, term = total.operands[place], total.operands[1 - place]
    earlier_stream, earlier_term = stream.operands
    lost = earlier_term.map("sub", stream.map("sub", earlier_stream, name="lost"), name="lost")
    return stream + term.map("add", lost, name="carry")


def _norm_in_matmul(class_id: str, one_row: bool) -> Rule:
    """The add goes to the matmul before the norm, and the norm to each matmul after it."""

    def find(graph: Graph, matmul: Node) -> Match | None:
        norm = graph[matmul.inputs[0]]
        if type(matmul.op) is not MatMul or not isinstance(norm.op, RmsNorm):
            return None
        plain = graph[norm.inputs[1]].shape == norm.shape[-1:] and is_constant(
            graph, matmul.inputs[1]
        )
        summed = is_residual(graph, source(graph, norm.inputs[0]))
        fits = plain and summed and (rows(matmul) == 1) == one_row
        return together([norm, matmul], into=_normed_matmul) if fits else None

    return Rule(class_id, Move.REWRITE, (MatMul,), find)


def _normed_matmul(matmul: Value) -> Value:
    norm, weight = matmul.operands
    assert isinstance(norm.op, RmsNorm)
    x, gain = norm.operands
    return x.apply(NormedMatMul(norm.op.eps), weight, gain)


gemv_norm_epilogue = _norm_in_matmul("gemv_norm_epilogue", one_row=True)
prefill_norm_epilogues = _norm_in_matmul("prefill_norm_epilogues", one_row=False)
