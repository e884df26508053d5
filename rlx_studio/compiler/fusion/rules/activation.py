from rlx_studio.compiler.fusion.edges import applies, operands, projection, read_once, unbroadcast
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import Pointwise

GATES = ("silu", "gelu", "gelu_approx", "sigmoid")
LONGEST_CHAIN = 32


def gated(graph: Graph, product: Node) -> tuple[Node, Node] | None:
    """The activation and the other factor of `act(g) * u`."""
    if applies(product, "mul") and unbroadcast(graph, product):
        first, second = operands(graph, product)
        for act, other in ((first, second), (second, first)):
            if applies(act, *GATES) and read_once(graph, act):
                return act, other
    return None


def gated_projections(graph: Graph, product: Node) -> tuple[Node, list[Node], list[Node]] | None:
    """The activation and both projections of `act(x·Wg) * (x·Wu)`."""
    if not (factors := gated(graph, product)):
        return None
    act, other = factors
    gate, up = projection(graph, operands(graph, act)[0]), projection(graph, other)
    paired = gate and up and gate[0].inputs[0] == up[0].inputs[0] and gate[0].type == up[0].type
    return (act, gate, up) if paired else None


@rule("glu_act_mul", Move.MERGE, Pointwise)
def glu_act_mul(graph: Graph, product: Node) -> Match | None:
    factors = gated(graph, product)
    return together([factors[0], product]) if factors else None


@rule("gemv_gate_up_glu", Move.MERGE, Pointwise)
def gemv_gate_up_glu(graph: Graph, product: Node) -> Match | None:
    if not (found := gated_projections(graph, product)):
        return None
    act, gate, up = found
    return together([*gate, *up, act, product])


@rule("elementwise_chains", Move.MERGE, Pointwise, leftovers_only=True, most_nodes=LONGEST_CHAIN)
def elementwise_chains(graph: Graph, node: Node) -> Match | None:
    """A site is one link. Links that fire in a row make the chain."""
    for earlier in operands(graph, node):
        one_length = earlier.type.size == node.type.size
        if isinstance(earlier.op, Pointwise) and one_length and read_once(graph, earlier):
            return together([earlier, node])
    return None
