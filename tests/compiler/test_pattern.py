import pytest

from rlx_studio.ir.builder import trace
from rlx_studio.ir.pattern import REST, call, op, var
from rlx_studio.ir.primitives import Concat, Reduce
from rlx_studio.ir.types import Type

X = var("x")
UNIT = X * call("rsqrt", op(Reduce("sum"), X * X) + var("eps"))


def traced(function):
    graph = trace(function, [Type((2, 4)), Type((2, 4))])
    return graph, graph[graph.outputs[0]]


def unit(x, squared, root="rsqrt", reduction="sum"):
    return ((squared * squared).reduce(reduction) + 0.5).map(root) * x


def test_commutative_operands_match_in_either_order_and_others_do_not():
    graph, root = traced(lambda a, b: unit(b, b))
    m = UNIT.match(graph, root)
    assert (m.x.name, m.eps.op.value, len({x.id for x in m.ops})) == ("x1", 0.5, 5)
    assert not (call("exp") - X).match(*traced(lambda a, b: a - b.map("exp")))


def test_the_written_order_comes_first():
    assert [m.x.name for m in (X + var("y")).matches(*traced(lambda a, b: a + b))] == ["x0", "x1"]


def test_a_name_stands_for_one_node():
    assert not UNIT.match(*traced(unit))


def test_reshapes_are_looked_through_only_where_it_says():
    graph, root = traced(lambda a, b: a.map("neg").reshape(8).reshape(4, 2).map("exp"))
    assert not call("exp", call("neg")).match(graph, root)
    assert call("exp", call("neg", X).reshaped()).match(graph, root).x.name == "x0"


def test_the_number_of_operands_counts():
    graph, root = traced(lambda a, b: a.builder.concat([a, b, b], 0))
    assert not op(Concat, X, var("y")).match(graph, root)
    assert [x.name for x in op(Concat, X, REST).match(graph, root).rest] == ["x1", "x1"]


@pytest.mark.parametrize(
    ("function", "stopped"),
    [
        (lambda a, b: unit(a, a, reduction="mean"), ("row_mean", "row_sum")),
        (unit, ("x1", "x0:input again")),
        (lambda a, b: unit(a, a, root="exp"), None),
        (lambda a, b: unit(a, a), None),
    ],
)
def test_a_near_miss_names_the_node_and_what_was_expected(function, stopped):
    miss = UNIT.near_miss(*traced(function))
    assert (miss and (miss.node.role, miss.expected)) == stopped


def test_a_guard_that_fails_is_a_near_miss():
    wide = UNIT.when(lambda m: m.x.shape[-1] > 4, "rows of more than 4 values")
    assert wide.near_miss(*traced(lambda a, b: unit(a, a))).expected == "rows of more than 4 values"
