"""Patterns over graphs: values that are written like the maths they match.

    x = var("x")
    normalised = x * call("rsqrt", op(Reduce("mean"), x * x) + var("eps"))

A name stands for one node wherever it occurs, and `root` for the node that is matched. The operands
of a commutative function match in either order, the written one first.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import EllipsisType, UnionType
from typing import Generic, NamedTuple, TypeVar, cast, get_args

from rlx_studio.ir.builder import Value
from rlx_studio.ir.functions import FUNCTIONS
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.leaves import Constant
from rlx_studio.ir.primitives import Pointwise, Reshape, Transpose, View

T = TypeVar("T")
Kind = type[Op] | UnionType
_Bound = dict[str | int, Node]
"""Nodes by their names. Those that an `op` matched are there by their ids too."""
Outline = tuple[tuple[type, str], ...]
"""The kind of a node's op, with its function if it is pointwise; then the same of its operands."""


class Captures(Generic[T]):
    """What a match has bound: `m.x` is what is named `x`."""

    def __init__(self, bound: Mapping[str | int, T]) -> None:
        self._bound = bound

    def __getattr__(self, name: str) -> T:
        return self._bound[name]

    def __getitem__(self, name: str) -> T:
        return self._bound[name]

    def __contains__(self, name: str) -> bool:
        return name in self._bound

    @property
    def ops(self) -> list[T]:
        """The root, and all else that an `op` matched but for leaves."""
        return [self.root, *(x for key, x in self._bound.items() if isinstance(key, int))]

    @property
    def rest(self) -> list[T]:
        """The operands that `REST` stands for."""
        return [x for key, x in self._bound.items() if str(key).startswith("*")]

    def as_values(self: Captures[Node], value: Callable[[int], Value]) -> Captures[Value]:
        return Captures({key: value(node.id) for key, node in self._bound.items()})


class Miss(NamedTuple):
    """Where a pattern stopped matching."""

    node: Node
    expected: str
    matched: int
    """How many of its ops had matched by then."""


@dataclass
class _Search:
    graph: Graph
    misses: list[Miss] | None = None

    def stop(self, node: Node, expected: str, bound: _Bound) -> None:
        if self.misses is not None:
            self.misses.append(Miss(node, expected, sum(isinstance(key, int) for key in bound)))


class Pattern:
    @abstractmethod
    def extend(self, search: _Search, node: Node, bound: _Bound) -> Iterable[_Bound]:
        """Every way to add to `bound` so that this stands for `node`."""

    def admits(self, heads: Outline) -> bool:
        """False if no node of that outline can match, which rules out most nodes at once."""
        return True

    def required_ops(self) -> set[Pattern]:
        """The `op` patterns in the smallest match."""
        return set()

    def matches(self, graph: Graph, node: Node, **given: Node) -> Iterator[Captures[Node]]:
        return map(
            Captures, self.extend(_Search(graph), node, {"root": node} | cast(_Bound, given))
        )

    def match(self, graph: Graph, node: Node, **given: Node) -> Captures[Node] | None:
        return next(self.matches(graph, node, **given), None)

    def captures(self, value: Value) -> Iterator[Captures[Value]]:
        """Its matches in a graph that is still being built."""
        builder = value.builder
        so_far = Graph(builder.name, cast(tuple[Node, ...], builder.nodes), ())
        for found in self.matches(so_far, so_far[value.id]):
            yield found.as_values(lambda node: Value(builder, node))

    def capture(self, value: Value) -> Captures[Value] | None:
        return next(self.captures(value), None)

    def near_miss(self, graph: Graph, node: Node) -> Miss | None:
        """The furthest that it got, if it does not match although most of its ops do."""
        misses: list[Miss] = []
        if any(self.extend(_Search(graph, misses), node, {"root": node})):
            return None
        furthest = max(misses, key=lambda miss: miss.matched, default=None)
        return furthest if furthest and 2 * furthest.matched > len(self.required_ops()) else None

    def named(self, name: str) -> Pattern:
        return _Named(self, name)

    def where(self, test: Callable[[Graph, Node], object], expected: str) -> Pattern:
        """A guard on the node. `expected` says what passes it, as in "a constant"."""
        return _Guarded(self, lambda graph, node, _: test(graph, node), expected)

    def when(self, test: Callable[[Captures[Node]], object], expected: str) -> Pattern:
        """A guard on what has been captured so far."""
        return _Guarded(self, lambda _, __, bound: test(Captures(bound)), expected)

    def link(
        self, step: Callable[[Graph, Node], Iterable[Node]], other: Pattern, expected: str
    ) -> Pattern:
        """`other` must match one of the nodes that `step` leads to, such as this one's readers."""
        return _Linked(self, step, other, expected)

    def reshaped(self) -> Pattern:
        """This, behind any number of reshapes."""
        return _Behind(self, Reshape)

    def rearranged(self) -> Pattern:
        """This, behind any number of reshapes and transposes."""
        return _Behind(self, Reshape | Transpose)

    def viewed(self, through: Kind = View) -> Pattern:
        """This, behind any number of views, or of these ops."""
        return _Behind(self, through)

    def __or__(self, other: Pattern) -> Pattern:
        return either(self, other)

    def __add__(self, other: Pattern | float) -> Pattern:
        return call("add", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return call("sub", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return call("mul", self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return call("div", self, other)


class _Any(Pattern):
    def extend(self, search: _Search, node: Node, bound: _Bound) -> Iterable[_Bound]:
        return (bound,)


ANY: Pattern = _Any()
REST: Pattern = _Any()
"""As an op's last operand: all the others, which are captured. `...` ignores them."""


@dataclass(eq=False)
class _Op(Pattern):
    kind: Kind
    accepts: Callable[[Op], bool] | None
    expected: str
    operands: tuple[Pattern, ...]
    tail: Pattern | EllipsisType | None
    functions: tuple[str, ...]

    def extend(self, search: _Search, node: Node, bound: _Bound) -> Iterable[_Bound]:
        found, inputs, count = node.op, node.inputs, len(self.operands)
        if not isinstance(found, self.kind) or (self.accepts and not self.accepts(found)):
            search.stop(node, self.expected, bound)
            return ()
        if len(inputs) < count or (len(inputs) > count and self.tail is None):
            search.stop(node, f"{self.expected} of {count} operands", bound)
            return ()
        nodes, orders = search.graph.nodes, [inputs]
        if inputs:
            bound = bound | {node.id: node}
        if self.tail is REST:
            bound = bound | {f"*{place}": nodes[x] for place, x in enumerate(inputs[count:])}
        commutes = count and isinstance(found, Pointwise) and FUNCTIONS[found.function].commutes
        if commutes and inputs[0] != inputs[1]:
            orders.append(inputs[::-1])
        matches = []
        for order in orders:
            ways = [bound]
            for operand, x in zip(self.operands, order, strict=False):
                ways = [more for way in ways for more in operand.extend(search, nodes[x], way)]
            matches += ways
        return matches

    def admits(self, heads: Outline) -> bool:
        (kind, function), *inputs = heads
        if not issubclass(kind, self.kind) or (self.functions and function not in self.functions):
            return False
        return not inputs or all(any(x.admits((y,)) for y in inputs) for x in self.operands)

    def required_ops(self) -> set[Pattern]:
        leaf = self.kind is Constant
        return (
            set() if leaf else {self, *(x for each in self.operands for x in each.required_ops())}
        )


@dataclass(eq=False)
class _Either(Pattern):
    choices: tuple[Pattern, ...]

    def extend(self, search: _Search, node: Node, bound: _Bound) -> Iterable[_Bound]:
        choices = self.choices
        if search.misses is None:
            choices = admitting(choices, outline(search.graph.nodes, node))
        return (way for choice in choices for way in choice.extend(search, node, bound))

    def admits(self, heads: Outline) -> bool:
        return bool(admitting(self.choices, heads))

    def required_ops(self) -> set[Pattern]:
        return min((choice.required_ops() for choice in self.choices), key=len)


@dataclass(eq=False)
class _Wrapper(Pattern):
    inner: Pattern = field(repr=False)

    def admits(self, heads: Outline) -> bool:
        return self.inner.admits(heads)

    def required_ops(self) -> set[Pattern]:
        return self.inner.required_ops()


@dataclass(eq=False)
class _Named(_Wrapper):
    name: str

    def extend(self, search: _Search, node: Node, bound: _Bound) -> Iterable[_Bound]:
        if (earlier := bound.get(self.name)) is None:
            ways = self.inner.extend(search, node, bound)
            return [way | {self.name: node} for way in ways]
        if earlier.id == node.id:
            return (bound,)
        search.stop(node, f"{earlier.title} again", bound)
        return ()


@dataclass(eq=False)
class _Guarded(_Wrapper):
    test: Callable[[Graph, Node, _Bound], object]
    expected: str

    def extend(self, search: _Search, node: Node, bound: _Bound) -> Iterable[_Bound]:
        for way in self.inner.extend(search, node, bound):
            if self.test(search.graph, node, way):
                yield way
            else:
                search.stop(node, self.expected, way)


@dataclass(eq=False)
class _Linked(_Wrapper):
    step: Callable[[Graph, Node], Iterable[Node]]
    other: Pattern
    expected: str

    def extend(self, search: _Search, node: Node, bound: _Bound) -> Iterable[_Bound]:
        for way in self.inner.extend(search, node, bound):
            for linked in self.step(search.graph, node):
                yield from self.other.extend(search, linked, way)
            search.stop(node, self.expected, way)

    def required_ops(self) -> set[Pattern]:
        return self.inner.required_ops() | self.other.required_ops()


@dataclass(eq=False)
class _Behind(_Wrapper):
    views: Kind

    def extend(self, search: _Search, node: Node, bound: _Bound) -> Iterable[_Bound]:
        while isinstance(node.op, self.views):
            node = search.graph.nodes[node.inputs[0]]
        return self.inner.extend(search, node, bound)

    def admits(self, heads: Outline) -> bool:
        return issubclass(heads[0][0], self.views) or self.inner.admits(heads)


def outline(nodes: Sequence[Node], node: Node) -> Outline:
    ops = [node.op, *[nodes[x].op for x in node.inputs]]
    return tuple([(type(x), x.function if isinstance(x, Pointwise) else "") for x in ops])


@lru_cache(1 << 14)
def admitting(patterns: tuple[Pattern, ...], heads: Outline) -> tuple[Pattern, ...]:
    return tuple(pattern for pattern in patterns if pattern.admits(heads))


Operand = Pattern | float | EllipsisType


def var(name: str) -> Pattern:
    return ANY.named(name)


def either(*choices: Pattern) -> Pattern:
    """The matches of each in turn."""
    return _Either(choices)


def op(wanted: Op | Kind, *operands: Operand) -> Pattern:
    """That very op, or any of that kind. If no operands are given, they are not looked at."""
    if isinstance(wanted, Pointwise):
        return _op(
            Pointwise, lambda found: found == wanted, wanted.label, operands, wanted.function
        )
    if isinstance(wanted, Op):
        return _op(type(wanted), lambda found: found == wanted, wanted.label, operands)
    names = (kind.__name__ for kind in get_args(wanted) or (wanted,))
    return _op(wanted, None, " or ".join(names), operands)


def call(functions: str | tuple[str, ...], *operands: Operand) -> Pattern:
    """A pointwise function, or one of several."""
    names = (functions,) if isinstance(functions, str) else functions
    return _op(
        Pointwise,
        lambda x: cast(Pointwise, x).function in names,
        " or ".join(names),
        operands,
        *names,
    )


def number(value: float) -> Pattern:
    return _op(Constant, lambda x: cast(Constant, x).value == value, f"the number {value}", ())


def _op(
    kind: Kind,
    accepts: Callable[[Op], bool] | None,
    expected: str,
    operands: tuple[Operand, ...],
    *functions: str,
) -> Pattern:
    last = operands[-1] if operands else ...
    tail = REST if last is REST else ... if last is ... else None
    fixed = (x for x in operands if x is not REST and x is not ...)
    parts = tuple(x if isinstance(x, Pattern) else number(x) for x in fixed)
    return _Op(kind, accepts, expected, parts, tail, functions)
