"""Norm classes: norms, and the residual stream around them."""

from rlx_studio.compiler.classes.patterns import (
    CONSTANT,
    GATES,
    after,
    gated_heads,
    once,
    quantising,
    residual,
    then,
    with_constant,
)
from rlx_studio.compiler.fusion.exemplar import EPS, WIDTH, Sketch
from rlx_studio.compiler.fusion.queries import is_output, operands, readers, rows
from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, covering, together
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm, RmsNorm, Softmax
from rlx_studio.ir.fused import NormedMatMul
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.pattern import ANY, Pattern, call, number, op, var
from rlx_studio.ir.primitives import DepthwiseConv1d, Gather, MatMul, Pointwise

norm_weight = recognising("norm_weight", RmsNorm, lambda s: s.norm(s.tokens(3)), priority=60)


def _layer_norm(s: Sketch) -> Value:
    return s.tokens(3).apply(LayerNorm(EPS), s.weight("gain", WIDTH), s.weight("bias", WIDTH))


layer_norm = recognising("layer_norm", LayerNorm, _layer_norm, priority=50)


def _norm(x: Pattern) -> Pattern:
    return op(RmsNorm, x.reshaped(), ANY)


def _normed_sum(s: Sketch) -> Value:
    return s.norm(s.tokens(3) + s.tokens(3, "residual"))


@Rule("add_norm", Move.MERGE, _norm(call("add").named("add")), _normed_sum, priority=30)
def add_norm(graph: Graph, m: Nodes) -> Match | None:
    add = m.add
    smaller = [graph[x].type for x in add.inputs if graph[x].shape != add.shape]
    if smaller and any(is_constant(graph, operand) for operand in add.inputs):
        return None
    reason = f"{add.title} broadcasts {smaller[0]} to {add.type}" if smaller else ""
    return together(m.ops, decline_reason=reason)


norm_then_add = Rule(
    "norm_then_add",
    Move.MERGE,
    then(op(RmsNorm), residual()),
    lambda s: s.norm(s.tokens(3)) + s.tokens(3, "residual"),
    priority=40,
)

norm_scale = Rule(
    "norm_scale",
    Move.MERGE,
    with_constant("mul", once(op(RmsNorm)), scalar=True),
    lambda s: s.norm(s.tokens(3)) * 0.125,
    priority=70,
)


def _offset_gain(s: Sketch) -> Value:
    return s.tokens(3).apply(RmsNorm(EPS), s.weight("gain", WIDTH) + 1)


@Rule("norm_weight_offset", Move.INLINE, CONSTANT + number(1).reshaped(), _offset_gain, priority=40)
def norm_weight_offset(graph: Graph, m: Nodes) -> Match | None:
    norms = [isinstance(x.op, RmsNorm | NormedMatMul) for x in readers(graph, m.root)]
    return together(m.ops) if norms and all(norms) and not is_output(graph, m.root) else None


_NORMED_SUM = _norm(residual())

add_norm_quant = quantising(
    "add_norm_quant", _NORMED_SUM, lambda s: s.linear(_normed_sum(s), "proj"), priority=500
)

norm_quant = quantising(
    "norm_quant",
    op(RmsNorm).where(lambda graph, x: not _NORMED_SUM.match(graph, x), "a norm of no sum"),
    lambda s: s.linear(s.norm(s.tokens(3)), "proj"),
    priority=510,
)


def _scaled_embedding(s: Sketch) -> Value:
    ids = s.ids(3)
    return s.norm(s.weight("table", 100, WIDTH).apply(Gather(), ids, name="embed") * 8.0)


_SCALED_LOOKUP = with_constant("mul", once(op(Gather)), scalar=True)

embed_scale = Rule("embed_scale", Move.MERGE, _SCALED_LOOKUP, _scaled_embedding, priority=50)

embed_norm = Rule(
    "embed_norm", Move.MERGE, _norm(op(Gather) | _SCALED_LOOKUP), _scaled_embedding, priority=60
)

gated_norm = Rule(
    "gated_norm",
    Move.MERGE,
    gated_heads(),
    lambda s: s.norm(s.tokens(3)) * s.tokens(3, "z").map("silu"),
    priority=80,
)


def _two_norms(s: Sketch) -> dict[str, Value]:
    x = s.tokens(3)
    return {name: s.norm(s.linear(x, name), f"{name}_norm") for name in "qk"}


_NORMED_PROJECTION = _norm(op(MatMul, var("x"), ...).viewed())

dual_norm = Rule(
    "dual_norm",
    Move.MERGE,
    after(_NORMED_PROJECTION, RmsNorm, _NORMED_PROJECTION.named("first")),
    _two_norms,
    priority=450,
    site=covering("first", "root"),
    leftovers_only=True,
)


def _mixed_residuals(s: Sketch) -> Value:
    residuals = s.input("residuals", 3, 4, WIDTH)
    scores = s.linear(s.norm(residuals, "key_norm"), "query", 1).reshape(3, 1, 4)
    return s.norm(scores.apply(Softmax()).matmul(residuals.transpose(0, 2, 1), name="mix"))


_KEYS = _norm(var("residuals"))
_WEIGHTS = op(Softmax, (op(MatMul, _KEYS.reshaped(), ...) | _KEYS).reshaped())

attn_residual_norm = Rule(
    "attn_residual_norm",
    Move.MERGE,
    _norm(op(MatMul, _WEIGHTS.reshaped(), var("residuals").viewed(), ...)),
    _mixed_residuals,
    priority=90,
    chains=True,
)


def _three_blocks(s: Sketch) -> Value:
    x = s.tokens(3)
    for block in ("first", "second", "third"):
        x = x.map("add", s.linear(s.norm(x, f"{block}_norm"), block), name=f"{block}_residual")
    return x


def _carrying(m: Values) -> Value:
    """Fast2Sum: what the stream's last add lost is added to the next term. That add may just have
    been rewritten too, so its terms are captured anew."""
    last = next((var("stream") + var("term")).captures(m.stream))
    lost = last.term.map("sub", m.stream.map("sub", last.stream, name="lost"), name="lost")
    return m.stream + m.term.map("add", lost, name="carry")


def _is_normed(graph: Graph, stream: Node) -> bool:
    return any(isinstance(x.op, RmsNorm | LayerNorm) for x in readers(graph, stream))


compensated_residual = Rule(
    "compensated_residual",
    Move.REWRITE,
    residual(residual().where(_is_normed, "a norm to read it").named("stream"), var("term")),
    _three_blocks,
    priority=170,
    site=covering("root", into=_carrying),
)


def _normed_matmul(m: Values) -> Value:
    assert isinstance(m.norm.op, RmsNorm)
    return m.x.apply(NormedMatMul(m.norm.op.eps), m.weight, m.gain)


def _norm_in_matmul(class_id: str, tokens: int, priority: int) -> Rule:
    """The add goes to the epilogue of the matmul before the norm, and the norm to the prologue of
    each matmul after it."""

    def exemplar(s: Sketch) -> Value:
        x = s.tokens(tokens)
        return s.linear(s.norm(x + s.linear(x, "o_proj")), "up_proj")

    norm = op(RmsNorm, residual().reshaped().named("x"), var("gain")).named("norm")
    pattern = (
        op(MatMul, norm, CONSTANT.named("weight"))
        .when(lambda m: m.gain.shape == m.norm.shape[-1:], "a gain that is a vector")
        .when(lambda m: (rows(m.root) == 1) == (tokens == 1), "one row" if tokens == 1 else "rows")
    )
    site = covering("norm", "root", into=_normed_matmul)
    return Rule(class_id, Move.REWRITE, pattern, exemplar, priority=priority, site=site)


gemv_norm_epilogue = _norm_in_matmul("gemv_norm_epilogue", tokens=1, priority=180)
prefill_norm_epilogues = _norm_in_matmul("prefill_norm_epilogues", tokens=9, priority=190)


def _fanout(s: Sketch) -> dict[str, Value]:
    gate = s.tokens(3).map("sigmoid")
    return {name: gate - s.tokens(3, f"{name}_offset") for name in ("y", "z")}


_CHEAP = call((*GATES, "relu")) | with_constant("mul", once(ANY), scalar=True)


@Rule("recompute_fanout", Move.INLINE, _CHEAP, _fanout, priority=60)
def recompute_fanout(graph: Graph, m: Nodes) -> Match | None:
    if any(isinstance(x.op, DepthwiseConv1d) for x in operands(graph, m.root)):
        return None  # A convolution's activation belongs in its epilogue.
    following = readers(graph, m.root)
    pointwise = len(following) > 1 and all(isinstance(x.op, Pointwise) for x in following)
    return together(m.ops) if pointwise and not is_output(graph, m.root) else None
