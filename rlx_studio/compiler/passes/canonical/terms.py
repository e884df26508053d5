"""A canonicalisation pattern, and the terms that several of them share."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Constant
from rlx_studio.ir.pattern import Captures, Pattern, op, var

Values = Captures[Value]
Build = Callable[[Values], Value | None]


class Canonicalisation(NamedTuple):
    pattern: Pattern
    build: Build
    """Gives a value that equals the root, or None to try the next way of matching."""

    def apply(self, value: Value) -> Value | None:
        return next(filter(None, map(self.build, self.pattern.captures(value))), None)


def rewrites(pattern: Pattern) -> Callable[[Build], Canonicalisation]:
    return partial(Canonicalisation, pattern)


def scalar(value: Value) -> float | None:
    return value.op.value if isinstance(value.op, Constant) else None


_FACTOR = op(Constant).named("factor")
_SCALED = var("x") * _FACTOR | (var("x") / _FACTOR).named("quotient")


def scalings(value: Value) -> Iterator[tuple[Value, float]]:
    """Every x and c for which this is `x * c`, from the value itself inwards."""
    scale = 1.0
    yield value, scale
    while (m := _SCALED.capture(value)) and (factor := scalar(m.factor)):
        value, scale = m.x, scale * (1 / factor if "quotient" in m else factor)
        yield value, scale
