"""Gated delta net classes: short convolutions, unit-length keys, gates and the delta rule."""

from functools import partial

from rlx_studio.compiler.classes.patterns import (
    CONSTANT,
    gated_heads,
    once,
    quantising,
    then,
    with_constant,
)
from rlx_studio.compiler.classes.sketches import DEPTH
from rlx_studio.compiler.fusion.exemplar import EPS, Sketch
from rlx_studio.compiler.fusion.queries import readers, rows, upstream, viewed
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, covering, together
from rlx_studio.flow.decoder.delta_net import delta_net
from rlx_studio.flow.decoder.specs import DeltaNetSpec
from rlx_studio.ir.builder import Value
from rlx_studio.ir.fused import DeltaGates
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.pattern import ANY, REST, Pattern, call, op, var
from rlx_studio.ir.primitives import (
    Concat,
    DeltaScan,
    DepthwiseConv1d,
    MatMul,
    Pointwise,
    Reduce,
    View,
)


def _delta(s: Sketch, tokens: int) -> Value:
    x = s.tokens(tokens)
    s.keep_caches()
    heads = {"key_heads": 2, "value_heads": 4, "key_dim": DEPTH, "value_dim": DEPTH}
    return delta_net(
        s, x, DeltaNetSpec(prefix="delta", conv_taps=4, eps=EPS, activation="silu", **heads)
    )


_decode = partial(_delta, tokens=1)


def _token_by_token(m: Values) -> Value:
    *sequences, start = m.rest
    (batch, tokens, heads, width), memory = sequences[2].shape, start.transpose(0, 2, 3, 1)
    results = []
    for token in range(tokens):
        q, k, v, g, beta = (x.narrow(1, token, 1).reshape(batch, heads, 1, -1) for x in sequences)
        memory = memory * g.map("exp")
        surprise = v.reshape(batch, heads, width, 1) - (memory * k).reduce("sum")
        memory = memory + surprise * beta * k
        results.append((memory * q).reduce("sum").reshape(batch, 1, heads, width))
    return start.builder.concat([*results, memory.transpose(0, 3, 1, 2)], axis=1)


gdn_step = Rule(
    "gdn_step", Move.REWRITE, op(DeltaScan, REST), _decode, priority=150, otherwise=_token_by_token
)


def _with_joined_gates(m: Values) -> Value:
    both = m.a.apply(DeltaGates(), m.b, m.bias, m.rate, name="gates")
    decay, beta = (both.narrow(-1, place, 1).reshape(*m.b.shape) for place in range(2))
    return m.q.apply(m.root.op, m.k, m.v, decay, beta, m.memory)


_STEP = once(call("softplus", once(var("a") + CONSTANT.named("bias"))))
_DECAY, _BETA = once(_STEP * CONSTANT.named("rate")), call("sigmoid", var("b"))
_GATED_SCAN = op(DeltaScan, var("q"), var("k"), var("v"), _DECAY, _BETA, var("memory"))

gdn_gating = Rule(
    "gdn_gating",
    Move.REWRITE,
    _GATED_SCAN.when(lambda m: m.a.shape == m.b.shape, "gates of one shape"),
    _decode,
    priority=140,
    site=covering(into=_with_joined_gates),
)


def _activated(silu: Pattern) -> Pattern:
    """The convolution, any bias, and the SiLU."""
    return then(op(DepthwiseConv1d), silu | then(with_constant("add", ANY), silu))


conv_bias_silu = Rule("conv_bias_silu", Move.MERGE, _activated(call("silu")), _decode, priority=160)

_X = var("x").rearranged()
_SQUARES = once(op(Reduce("sum"), once(_X * _X).rearranged()))
_UNIT_LENGTH = _X * once(call("rsqrt", once(_SQUARES.rearranged() + ANY))).rearranged()
_SILU = call("silu").where(lambda graph, x: len(readers(graph, x)) == 2, "only the norm to read it")

conv_silu_l2norm = Rule(
    "conv_silu_l2norm",
    Move.MERGE,
    _activated(_SILU.named("x").link(readers, _UNIT_LENGTH, "an L2 norm")),
    _decode,
    priority=170,
)


def _convolved(graph: Graph, scan: Node) -> list[Node]:
    """All from the convolutions to the scan's q, k and v. Empty unless there are three."""
    ends = (viewed(graph, operand) for operand in scan.inputs[:3])
    pointwise = upstream(graph, ends, lambda node: isinstance(node.op, Pointwise | Reduce | View))
    convs = {
        x
        for node in pointwise
        for x in map(graph.__getitem__, node.inputs)
        if isinstance(x.op, DepthwiseConv1d)
    }
    return [*pointwise, *convs] if len(convs) == 3 else []


def _projections(graph: Graph, nodes: list[Node]) -> list[Node]:
    """The one-row matmuls that these nodes read."""
    above = (viewed(graph, operand) for node in nodes for operand in node.inputs)
    return [node for node in above if isinstance(node.op, MatMul) and rows(node) == 1]


_SCAN = op(DeltaScan, var("q"), ANY, ANY, op(DeltaGates).named("gates").viewed(), ...)


@Rule("conv_parts", Move.MERGE, op(DeltaScan), _decode, priority=180)
def conv_parts(graph: Graph, m: Nodes) -> Match | None:
    convs = [node for node in _convolved(graph, m.root) if isinstance(node.op, DepthwiseConv1d)]
    return together(convs) if convs else None


@Rule("gdn_post_conv_prep", Move.MERGE, _SCAN, partial(_delta, tokens=5), priority=190)
def gdn_post_conv_prep(graph: Graph, m: Nodes) -> Match | None:
    convolved = _convolved(graph, m.root)
    return together([*convolved, m.gates]) if convolved and m.q.shape[1] > 1 else None


@Rule("gdn_gate_projections", Move.MERGE, op(DeltaGates), _decode, priority=200, chains=True)
def gdn_gate_projections(graph: Graph, m: Nodes) -> Match | None:
    both = _projections(graph, [m.root])
    return together([*both, m.root]) if len(both) == 2 else None


@Rule("gdn_input_epilogue", Move.MERGE, _SCAN, _decode, priority=210, chains=True)
def gdn_input_epilogue(graph: Graph, m: Nodes) -> Match | None:
    convolved = _convolved(graph, m.root)
    read = (viewed(graph, x.inputs[0]) for x in convolved if isinstance(x.op, DepthwiseConv1d))
    windows = [node for node in read if isinstance(node.op, Concat)]
    inputs, gate_inputs = _projections(graph, windows), _projections(graph, [m.gates])
    nodes = [*inputs, *gate_inputs, *windows, *convolved, m.gates]
    return together(nodes) if inputs and gate_inputs else None


_SCANNED = _SCAN.named("scan")


@Rule(
    "gdn_decode_whole",
    Move.MERGE,
    gated_heads((_SCANNED.viewed() * ANY | _SCANNED).reshaped()),
    _decode,
    priority=220,
    chains=True,
)
def gdn_decode_whole(graph: Graph, m: Nodes) -> Match | None:
    convolved = _convolved(graph, m.scan)
    return together(convolved + m.ops) if convolved and m.q.shape[1] == 1 else None


gdn_output_quant = quantising(
    "gdn_output_quant", gated_heads(), lambda s: s.linear(_decode(s), "o_proj"), priority=530
)
