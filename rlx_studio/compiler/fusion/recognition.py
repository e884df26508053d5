"""Finds a composite among primitives, using its definition as the pattern.

A loose match, blind to shapes, proposes operands and attributes. The definition is then traced
again from those and must match exactly, so a look-alike on another axis is never taken.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from functools import lru_cache
from typing import NamedTuple

from rlx_studio.compiler.fusion.rule import Match, Move, Rule
from rlx_studio.ir.composites import Attention, Composite, definition
from rlx_studio.ir.functions import FUNCTIONS
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.leaves import Constant, Input, Leaf
from rlx_studio.ir.primitives import Pointwise, Reduce
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.types import ShapeError, Type

Bound = dict[int, int]
"""For each node of a pattern, the node of the graph that it stands for."""

Alike = Callable[[Op, Op], bool]

_MAX_STEM_LENGTH = 6


class _Form(NamedTuple):
    sample: Composite
    pattern: Graph
    nested: bool
    """Whether composites inside it, such as attention's softmax, are whole."""
    stem: tuple[type[Op], ...]


def recognising(
    class_id: str,
    composite: type[Composite],
    when: Callable[[Node], bool] = lambda _: True,
    needs: Callable[[Op], tuple[str, ...]] = lambda _: (),
) -> Rule:
    """The rule that keeps a composite whole, or makes it whole again."""
    forms = [
        _form(op, types, nested)
        for op, types in composite.forms()
        for nested in {False, any(isinstance(x.op, Composite) for x in definition(op, types).nodes)}
    ]
    anchors = {composite} | {form.stem[0] for form in forms}

    def find(graph: Graph, root: Node) -> Match | None:
        stem = _stem(graph, root)
        likely = (form for form in forms if stem[: len(form.stem)] == form.stem)
        found: Iterable[Match] = (x for form in likely for x in _matches(form, graph, root))
        if isinstance(root.op, composite):
            found = [_as_one(graph, root.op, (root.id,), root.inputs)]
        match = next(iter(found), None)
        if match is None or not when(root):
            return None
        assert match.replacement
        x = graph[match.operands[0]].type
        grows = composite is not Attention and x.shape != root.shape
        objection = f"its other operands broadcast {x} up to {root.type}" * grows
        return match._replace(needs=needs(match.replacement.nodes[-1].op), objection=objection)

    return Rule(class_id, Move.RECOGNISE, tuple(anchors), find)


def _form(sample: Composite, operands: tuple[Type, ...], nested: bool) -> _Form:
    pattern = _pattern(sample, operands, nested)
    return _Form(sample, pattern, nested, _stem(pattern, pattern[pattern.outputs[0]]))


def _stem(graph: Graph, node: Node) -> tuple[type[Op], ...]:
    """The kinds of op up its first operands, as far as their order is certain. A match has its
    pattern's stem, which rules out nearly every node at little cost."""
    kinds: list[type[Op]] = []
    while node.inputs and len(kinds) < _MAX_STEM_LENGTH:
        kinds.append(type(node.op))
        if isinstance(node.op, Pointwise):
            break
        node = graph[node.inputs[0]]
    return tuple(kinds)


@lru_cache(1024)
def _pattern(op: Composite, operands: tuple[Type, ...], nested: bool) -> Graph:
    return lower(definition(op, operands), whole=lambda _: nested)


def _matches(form: _Form, graph: Graph, root: Node) -> Iterator[Match]:
    sample, pattern, nested, _ = form
    for bound in _unify(pattern, pattern.outputs[0], graph, root.id, {}, _same_kind):
        inputs = tuple(bound[part.id] for part in pattern.nodes if isinstance(part.op, Input))
        op = _with_attributes(sample, pattern, graph, bound)
        try:
            exact = _pattern(op, tuple(graph[operand].type for operand in inputs), nested)
        except ShapeError:
            continue
        given = dict(enumerate(inputs))
        for proof in _unify(exact, exact.outputs[0], graph, root.id, given, lambda a, b: a == b):
            inner = (node for part, node in proof.items() if not isinstance(exact[part].op, Leaf))
            yield _as_one(graph, op, tuple(sorted(set(inner))), inputs)


def _same_kind(a: Op, b: Op) -> bool:
    return a == b if isinstance(a, Pointwise | Reduce) else type(a) is type(b)


def _unify(
    pattern: Graph, part: int, graph: Graph, node: int, bound: Bound, alike: Alike
) -> Iterator[Bound]:
    """Every way to extend `bound` so that `part` stands for `node`."""
    wanted, found = pattern[part], graph[node]
    if part in bound:
        if bound[part] == node:
            yield bound
    elif isinstance(wanted.op, Input):
        yield bound | {part: node}
    elif alike(wanted.op, found.op) and len(wanted.inputs) == len(found.inputs):
        orders = [found.inputs]
        if isinstance(found.op, Pointwise) and FUNCTIONS[found.op.function].commutes:
            orders.append(found.inputs[::-1])
        for order in dict.fromkeys(orders):
            ways = [bound | {part: node}]
            for pair in zip(wanted.inputs, order, strict=True):
                ways = [
                    extended
                    for way in ways
                    for extended in _unify(pattern, pair[0], graph, pair[1], way, alike)
                ]
            yield from ways


def _with_attributes(sample: Composite, pattern: Graph, graph: Graph, bound: Bound) -> Composite:
    """The composite, with each placeholder replaced by the constant found in its place."""
    found = {}
    for part, node in bound.items():
        placeholder, actual = pattern[part].op, graph[node].op
        if isinstance(placeholder, Constant) and isinstance(actual, Constant):
            found[placeholder.value] = actual.value
    numbers = {field.name: getattr(sample, field.name) for field in fields(sample)}
    return replace(sample, **{name: found[n] for name, n in numbers.items() if n in found})


def _as_one(graph: Graph, op: Op, nodes: tuple[int, ...], inputs: tuple[int, ...]) -> Match:
    parts = [Node(i, Input("", graph[x].type), (), graph[x].type) for i, x in enumerate(inputs)]
    count, result = len(parts), graph[nodes[-1]].type
    whole = Node(count, op, tuple(range(count)), result, origin=tuple(range(len(nodes))))
    return Match(nodes, inputs, Graph("", (*parts, whole), (count,)))
