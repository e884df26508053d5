"""Activation classes: gates, named pairs, and chains and regions of pointwise ops."""

import math

from rlx_studio.compiler.classes.patterns import GATED_PROJECTIONS, GATES, gated, once, quantising
from rlx_studio.compiler.classes.sketches import gate_and_up
from rlx_studio.compiler.fusion.exemplar import Sketch
from rlx_studio.compiler.fusion.queries import also_read, operands, readers
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, together
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.pattern import ANY, Pattern, call, op, var
from rlx_studio.ir.primitives import Pointwise

MAX_CHAIN_OPS = 32


def _glu(s: Sketch) -> Value:
    return s.tokens(3, "gate").map("silu") * s.tokens(3, "up")


@Rule(
    "glu_act_mul",
    Move.MERGE,
    gated(once(call(GATES)), ANY) | gated(call(GATES), ANY),
    _glu,
    priority=300,
)
def glu_act_mul(graph: Graph, m: Nodes) -> Match:
    return together(m.ops, decline_reason=also_read(graph, m.act, m.root))


glu_act_mul_quant = quantising(
    "glu_act_mul_quant",
    gated(once(call(GATES)), ANY),
    lambda s: s.linear(_glu(s), "down_proj"),
    priority=540,
)

elementwise_quant = quantising(
    "elementwise_quant",
    op(Pointwise, ANY, ANY),
    lambda s: s.linear(s.tokens(3) + s.tokens(3, "residual"), "proj"),
    priority=560,
)

gemv_gate_up_glu = Rule(
    "gemv_gate_up_glu", Move.MERGE, GATED_PROJECTIONS, gate_and_up, priority=310
)


def _tanh_gelu(m: Values) -> Value:
    x = m.x
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).map("tanh") + 1.0)


gelu_approx = Rule(
    "gelu_approx",
    Move.REWRITE,
    call("gelu_approx", var("x")),
    lambda s: s.tokens(3).map("gelu_approx"),
    priority=160,
    otherwise=_tanh_gelu,
)


def _link(earlier: Pattern) -> Pattern:
    """A pointwise operand of the root's length, which only the root reads."""
    own = once(earlier).named("earlier")
    return own.when(lambda m: m.earlier.type.size == m.root.type.size, "no broadcast").reshaped()


def _squared_relu(s: Sketch) -> Value:
    positive = s.tokens(3).map("relu")
    return positive * positive


_POSITIVE = _link(call("relu")).named("positive")

relu_sqr = Rule(
    "relu_sqr", Move.MERGE, _POSITIVE * _POSITIVE, _squared_relu, priority=910, leftovers_only=True
)

add_relu = Rule(
    "add_relu",
    Move.MERGE,
    call("relu", _link(call("add"))),
    lambda s: (s.tokens(3) + s.tokens(3, "residual")).map("relu"),
    priority=920,
)

mul_add = Rule(
    "mul_add",
    Move.MERGE,
    _link(call("mul")) + ANY,
    lambda s: s.tokens(3) * s.tokens(3, "scale") + s.tokens(3, "shift"),
    priority=940,
    leftovers_only=True,
)

elementwise_chains = Rule(
    "elementwise_chains",
    Move.MERGE,
    op(Pointwise).link(operands, _link(op(Pointwise)), "a pointwise operand"),
    lambda s: (s.tokens(3).map("abs") + 1.0).map("log"),
    priority=950,
    leftovers_only=True,
    max_nodes=MAX_CHAIN_OPS,
)
"""A site is one link. Links that fire in a row make the chain."""


def _diamond(s: Sketch) -> Value:
    shifted = s.tokens(3) - 0.5
    return shifted.map("tanh") - shifted.map("abs")


@Rule(
    "elementwise_regions",
    Move.MERGE,
    op(Pointwise),
    _diamond,
    priority=930,
    leftovers_only=True,
    max_nodes=MAX_CHAIN_OPS,
)
def elementwise_regions(graph: Graph, m: Nodes) -> Match | None:
    """A site is an op that joins two results. It takes in all that only it reads, and whatever
    both of its sides share. Of a long region, that is the latest nodes."""

    def alike(node: Node) -> bool:
        return isinstance(node.op, Pointwise) and node.type.size == m.root.type.size

    def own(node: Node) -> bool:
        return alike(node) and all(isinstance(x.op, Pointwise) for x in readers(graph, node))

    sides = {x.id for x in operands(graph, m.root) if alike(x)}
    if len(sides) < 2:
        return None
    region, frontier = list[Node](), {m.root.id}
    while frontier and len(region) <= MAX_CHAIN_OPS:
        region.append(latest := graph[max(frontier)])
        frontier.remove(latest.id)
        frontier.update(x for x in latest.inputs if not is_constant(graph, x) and own(graph[x]))
    return together(region) if sides <= {node.id for node in region} else None
