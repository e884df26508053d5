"""Recognition: finds a composite among primitives, using its definition as the pattern.

A loose match, blind to shapes, proposes operands and attributes. The definition is then traced
again from those and must match exactly, so a look-alike on another axis is never taken.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import lru_cache
from typing import NamedTuple

from rlx_studio.compiler.fusion.exemplar import Drawing
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule
from rlx_studio.ir.composites import Attention, Composite, definition
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.leaves import Constant, Input
from rlx_studio.ir.pattern import ANY, Pattern, either, op
from rlx_studio.ir.primitives import Pointwise, Reduce
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.types import ShapeError, Type


class _Form(NamedTuple):
    sample: Composite
    operands: tuple[Type, ...]
    nested: bool
    """Whether composites inside it, such as attention's softmax, are whole."""


def recognising(
    class_id: str,
    composite: type[Composite],
    exemplar: Drawing,
    priority: int,
    when: Callable[[Node], bool] = lambda _: True,
    needs: Callable[[Op], tuple[str, ...]] = lambda _: (),
) -> Rule:
    """The rule that keeps a composite whole, or makes it whole again."""
    structures = (
        _Form(sample, types, nested)
        for sample, types in composite.forms()
        for nested in {False, _has_composites(definition(sample, types))}
    )
    forms = {f"form{index}": form for index, form in enumerate(structures)}
    in_parts = (_pattern(form, exact=False).named(name) for name, form in forms.items())

    @Rule(class_id, Move.RECOGNISE, either(op(composite), *in_parts), exemplar, priority=priority)
    def recognise(graph: Graph, m: Nodes) -> Match | None:
        root, form = m.root, next((form for name, form in forms.items() if name in m), None)
        match = _exactly(graph, form, m) if form else _as_one(graph, root.op, [root], root.inputs)
        if match is None or not when(root):
            return None
        assert match.replacement
        x = graph[match.operands[0]].type
        grows = composite is not Attention and x.shape != root.shape
        reason = f"its other operands broadcast {x} up to {root.type}" if grows else ""
        return match._replace(needs=needs(match.replacement.nodes[-1].op), decline_reason=reason)

    return recognise


def _has_composites(graph: Graph) -> bool:
    return any(isinstance(node.op, Composite) for node in graph.nodes)


@lru_cache(1024)
def _parts(form: _Form) -> Graph:
    return lower(definition(form.sample, form.operands), whole=lambda _: form.nested)


@lru_cache(1024)
def _pattern(form: _Form, exact: bool) -> Pattern:
    """Each part is named by its id, so the first names are those of the operands."""
    parts, patterns = _parts(form), list[Pattern]()
    for part in parts.nodes:
        wanted = part.op if exact or isinstance(part.op, Pointwise | Reduce) else type(part.op)
        own = ANY if isinstance(part.op, Input) else op(wanted, *(patterns[x] for x in part.inputs))
        patterns.append(own.named(str(part.id)))
    return patterns[parts.outputs[0]]


def _exactly(graph: Graph, form: _Form, loose: Nodes) -> Match | None:
    operands = {str(place): loose[str(place)] for place in range(len(form.operands))}
    whole, types = _with_attributes(form, loose), tuple(x.type for x in operands.values())
    try:
        exact = _pattern(_Form(whole, types, form.nested), exact=True)
    except ShapeError:
        return None
    proof = exact.match(graph, loose.root, **operands)
    inputs = tuple(x.id for x in operands.values())
    return _as_one(graph, whole, proof.ops, inputs) if proof else None


def _with_attributes(form: _Form, m: Nodes) -> Composite:
    """The composite, with each placeholder replaced by the constant found in its place."""
    found = {
        part.op.value: actual.value
        for part in _parts(form).nodes
        if isinstance(part.op, Constant) and isinstance(actual := m[str(part.id)].op, Constant)
    }
    numbers = {field.name: getattr(form.sample, field.name) for field in fields(form.sample)}
    return replace(form.sample, **{name: found[n] for name, n in numbers.items() if n in found})


def _as_one(graph: Graph, whole: Op, covered: list[Node], inputs: tuple[int, ...]) -> Match:
    nodes = tuple(sorted({node.id for node in covered}))
    parts = [Node(i, Input("", graph[x].type), (), graph[x].type) for i, x in enumerate(inputs)]
    count, result = len(parts), graph[nodes[-1]].type
    last = Node(count, whole, tuple(range(count)), result, origin=tuple(range(len(nodes))))
    return Match(nodes, inputs, Graph("", (*parts, last), (count,)))
