"""Patterns that the rules of several groups share."""

from itertools import islice

from rlx_studio.compiler.fusion.exemplar import Drawing, given
from rlx_studio.compiler.fusion.queries import earlier, operands, read_once, readers, unbroadcast
from rlx_studio.compiler.fusion.rule import Move, Rule, covering
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.composites import RmsNorm
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.int8 import Quantise
from rlx_studio.ir.pattern import ANY, Pattern, call, op, var
from rlx_studio.ir.primitives import MatMul

GATES = ("silu", "gelu", "gelu_approx", "sigmoid")

CONSTANT = ANY.where(lambda graph, x: is_constant(graph, x.id), "a constant")
VARIABLE = ANY.where(lambda graph, x: not is_constant(graph, x.id), "no constant")


def once(x: Pattern) -> Pattern:
    return x.where(read_once, "a value that nothing else reads")


def then(x: Pattern, reader: Pattern) -> Pattern:
    """x, and after it its only reader."""
    return once(x).link(readers, reader, "a reader")


def after(x: Pattern, kind: type[Op], previous: Pattern) -> Pattern:
    """x, and the nearest node of a kind before it."""

    def nearest(graph: Graph, node: Node) -> list[Node]:
        return list(islice(earlier(graph, node, kind), 1))

    return x.link(nearest, previous, f"an earlier {kind.__name__}")


def with_constant(function: str, x: Pattern, scalar: bool = False) -> Pattern:
    """`x + c` or `x * c`, where c is a constant number or vector."""

    def is_small(_: Graph, constant: Node) -> bool:
        return sum(length > 1 for length in constant.shape) <= (0 if scalar else 1)

    def keeps_size(graph: Graph, node: Node) -> bool:
        sizes = (graph[x].type.size for x in node.inputs if not is_constant(graph, x))
        return node.type.size in sizes

    constant = CONSTANT.where(is_small, "one number" if scalar else "a number or a vector")
    return call(function, x.rearranged(), constant).where(keeps_size, "an operand of its own size")


def projection(matmul: Pattern) -> Pattern:
    """A matmul, and any bias after it."""
    return matmul | with_constant("add", once(matmul))


def same_shapes(x: Pattern) -> Pattern:
    return x.where(unbroadcast, "operands of one shape")


def residual(*terms: Pattern) -> Pattern:
    return same_shapes(call("add", *terms))


def gated(act: Pattern, other: Pattern) -> Pattern:
    """`act * other`."""
    product = same_shapes(act.named("act").reshaped() * other.reshaped())
    return product.where(lambda graph, x: len({y.id for y in operands(graph, x)}) > 1, "no square")


def _of_x(name: str) -> Pattern:
    return once(projection(op(MatMul, var("x"), ...).named(name)))


GATED_PROJECTIONS = gated(once(call(GATES, _of_x("gate").reshaped())), _of_x("up")).when(
    lambda m: m.gate.type == m.up.type, "projections of one shape"
)
"""`act(x·Wg) * (x·Wu)`."""


def gated_heads(x: Pattern = ANY) -> Pattern:
    """`rms_norm(x) * silu(z)`."""
    return gated(once(call("silu")), once(op(RmsNorm, x, ANY)))


def quantising(class_id: str, producer: Pattern, exemplar: Drawing, priority: int) -> Rule:
    """With int8 activations: the kernel that makes a tensor quantises it in its epilogue."""
    return Rule(
        class_id,
        Move.MERGE,
        op(Quantise, producer.named("producer").rearranged()),
        given(exemplar, activations="int8"),
        priority=priority,
        site=covering("producer", "root"),
        chains=True,
    )
