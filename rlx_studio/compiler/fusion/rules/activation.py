"""Pointwise work: gates, named pairs, chains and regions."""

import math

from rlx_studio.compiler.fusion.queries import (
    also_read,
    applies,
    before_constant,
    is_output,
    operands,
    read_once,
    readers,
    sole_projection,
    unbroadcast,
)
from rlx_studio.compiler.fusion.rule import Match, Move, Rule, rule, together
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import DepthwiseConv1d, Pointwise

GATES = ("silu", "gelu", "gelu_approx", "sigmoid")
MAX_CHAIN_OPS = 32


def gated(graph: Graph, product: Node, alone: bool = True) -> tuple[Node, Node] | None:
    """The activation and the other factor of `act(g) * u`."""
    if applies(product, "mul") and unbroadcast(graph, product):
        first, second = operands(graph, product)
        for act, other in ((first, second), (second, first)):
            if applies(act, *GATES) and act is not other and (read_once(graph, act) or not alone):
                return act, other
    return None


def gated_projections(graph: Graph, product: Node) -> tuple[Node, list[Node], list[Node]] | None:
    """The activation and both projections of `act(x·Wg) * (x·Wu)`."""
    if not (factors := gated(graph, product)):
        return None
    act, other = factors
    gate, up = sole_projection(graph, operands(graph, act)[0]), sole_projection(graph, other)
    paired = gate and up and gate[0].inputs[0] == up[0].inputs[0] and gate[0].type == up[0].type
    return (act, gate, up) if paired else None


@rule("glu_act_mul", Move.MERGE, Pointwise)
def glu_act_mul(graph: Graph, product: Node) -> Match | None:
    if not (factors := gated(graph, product) or gated(graph, product, alone=False)):
        return None
    return together([factors[0], product], objection=also_read(graph, factors[0], product))


@rule("gemv_gate_up_glu", Move.MERGE, Pointwise)
def gemv_gate_up_glu(graph: Graph, product: Node) -> Match | None:
    if not (found := gated_projections(graph, product)):
        return None
    act, gate, up = found
    return together([*gate, *up, act, product])


def _tanh_gelu(gelu: Value) -> Value:
    (x,) = gelu.operands
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).map("tanh") + 1.0)


@rule("gelu_approx", Move.REWRITE, Pointwise, otherwise=_tanh_gelu)
def gelu_approx(graph: Graph, gelu: Node) -> Match | None:
    return together([gelu]) if applies(gelu, "gelu_approx") else None


@rule("recompute_fanout", Move.INLINE, Pointwise)
def recompute_fanout(graph: Graph, node: Node) -> Match | None:
    cheap = applies(node, *GATES, "relu") or before_constant(graph, node, "mul", scalar=True)
    if isinstance(operands(graph, node)[0].op, DepthwiseConv1d):
        return None  # A convolution's activation belongs in its store.
    following = readers(graph, node)
    pointwise = len(following) > 1 and all(isinstance(x.op, Pointwise) for x in following)
    return together([node]) if cheap and pointwise and not is_output(graph, node) else None


def _links(graph: Graph, node: Node) -> list[Node]:
    """The pointwise operands of this node's length."""
    same = (x for x in operands(graph, node) if x.type.size == node.type.size)
    return [x for x in dict.fromkeys(same) if isinstance(x.op, Pointwise)]


def _pair(
    class_id: str, first: str, second: str, squared: bool = False, leftovers_only: bool = True
) -> Rule:
    def find(graph: Graph, node: Node) -> Match | None:
        if applies(node, second) and (not squared or len(set(node.inputs)) == 1):
            for earlier in _links(graph, node):
                if applies(earlier, first) and read_once(graph, earlier):
                    return together([earlier, node])
        return None

    return Rule(class_id, Move.MERGE, (Pointwise,), find, leftovers_only=leftovers_only)


relu_sqr = _pair("relu_sqr", "relu", "mul", squared=True)
add_relu = _pair("add_relu", "add", "relu", leftovers_only=False)
mul_add = _pair("mul_add", "mul", "add")


@rule("elementwise_regions", Move.MERGE, Pointwise, leftovers_only=True, most_nodes=MAX_CHAIN_OPS)
def elementwise_regions(graph: Graph, join: Node) -> Match | None:
    """A site is an op that joins two results. It takes in all that only it reads, and whatever
    both of its sides share. Of a long region, that is the latest nodes."""
    sides = _links(graph, join)
    if len(sides) < 2:
        return None

    def own(node: Node) -> bool:
        pointwise = isinstance(node.op, Pointwise) and node.type.size == join.type.size
        return pointwise and all(isinstance(x.op, Pointwise) for x in readers(graph, node))

    region, frontier = list[Node](), {join.id}
    while frontier and len(region) <= MAX_CHAIN_OPS:
        region.append(latest := graph[max(frontier)])
        frontier.remove(latest.id)
        frontier.update(x for x in latest.inputs if not is_constant(graph, x) and own(graph[x]))
    return together(region) if all(side in region for side in sides) else None


@rule("elementwise_chains", Move.MERGE, Pointwise, leftovers_only=True, most_nodes=MAX_CHAIN_OPS)
def elementwise_chains(graph: Graph, node: Node) -> Match | None:
    """A site is one link. Links that fire in a row make the chain."""
    earlier = next((x for x in _links(graph, node) if read_once(graph, x)), None)
    return together([earlier, node]) if earlier else None
