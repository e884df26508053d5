"""Canonical norms and activations, from how exporters write them."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from rlx_studio.compiler.passes.canonical.terms import Values, rewrites, scalar, scalings
from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Constant
from rlx_studio.ir.pattern import REST, call, op, var
from rlx_studio.ir.primitives import Expand, Pointwise, Reduce, Reshape, Transpose
from rlx_studio.ir.types import broadcast

_ROUNDING = 1e-6
"""How far, relatively, a constant may be from the exact one: a few steps of a float."""

_X, _Y = var("x"), var("y")
_GATES = {
    "gelu": (call("erf", _Y) + 1, 0.5, Polynomial([0, 1 / math.sqrt(2)])),
    "gelu_approx": (
        call("tanh", _Y) + 1,
        0.5,
        math.sqrt(2 / math.pi) * Polynomial([0, 1, 0, 0.044715]),
    ),
    "silu": (call("sigmoid", _Y), 1.0, Polynomial([0, 1])),
}
"""Each activation as `x * gate * scale`, where y is a polynomial in x."""

_PRODUCT = _X * _Y
_CENTRED = _X - op(Reduce("mean"), _X)
_ARITHMETIC = call(("add", "mul"), _X, _Y) | _X / op(Constant).named("y")

_MAX_POLYNOMIAL_DEPTH = 6


@rewrites(op(Pointwise, REST))
def viewed_number(m: Values) -> Value | None:
    """A number needs no shape to take part in a pointwise op."""
    operands = list(map(_bare_number, m.rest))
    if operands == m.rest or broadcast(*(x.shape for x in operands)) != m.root.shape:
        return None
    return m.root.builder.add(m.root.op, *operands)


@rewrites(op(Transpose, op(Transpose, _X).named("first")))
def chained_transposes(m: Values) -> Value:
    assert isinstance(m.first.op, Transpose) and isinstance(m.root.op, Transpose)
    order = [m.first.op.order[axis] for axis in m.root.op.order]
    return m.x if order == sorted(order) else m.x.transpose(*order)


@rewrites(call("pow", _X, _Y))
def small_power(m: Values) -> Value | None:
    match scalar(m.y):
        case 2:
            return m.x * m.x
        case 3:
            return m.x * m.x * m.x
        case 0.5:
            return m.x.map("sqrt")
        case -0.5:
            return m.x.map("rsqrt")
    return None


@rewrites(_X / call("sqrt", _Y))
def division_by_root(m: Values) -> Value:
    inverse = m.y.map("rsqrt")
    return inverse if scalar(m.x) == 1 else m.x * inverse


@rewrites(_CENTRED)
def repeated_centring(m: Values) -> Value | None:
    """`x - mean(x)` is often written once for the variance, and again for the result."""
    between = (Value(m.x.builder, node) for node in range(m.x.id, m.root.id))
    return next((each for each in between if (n := _CENTRED.capture(each)) and n.x == m.x), None)


@rewrites(call(("mul", "div")))
def gated_activation(m: Values) -> Value | None:
    """GELU, exact or by tanh, and SiLU, with their factors in any order."""
    factorings = (
        (x, gate, outer * left * right)
        for product, outer in scalings(m.root)
        for factors in _PRODUCT.captures(product)
        for x, left in scalings(factors.x)
        for gate, right in scalings(factors.y)
    )
    for x, gate, found in factorings:
        for name, (pattern, scale, polynomial) in _GATES.items():
            if math.isclose(found, scale, rel_tol=_ROUNDING):
                inner = pattern.capture(gate)
                if inner and _agree(_polynomial(inner.y, x), polynomial):
                    return x.map(name)
    return None


def _bare_number(value: Value) -> Value:
    source = value
    while isinstance(source.op, Expand | Reshape):
        (source,) = source.operands
    return value if scalar(source) is None else source


def _polynomial(value: Value, x: Value, depth: int = _MAX_POLYNOMIAL_DEPTH) -> Polynomial | None:
    """The value as a polynomial in x, if it is one."""
    if value == x:
        return Polynomial([0, 1])
    if (constant := scalar(value)) is not None:
        return Polynomial([constant])
    if not depth or not (m := _ARITHMETIC.capture(value)):
        return None
    a, b = (_polynomial(term, x, depth - 1) for term in (m.x, m.y))
    if a is None or b is None:
        return None
    if value.op == Pointwise("div"):
        return a / divisor if (divisor := scalar(m.y)) else None
    return a + b if value.op == Pointwise("add") else a * b


def _agree(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or len(found) != len(wanted):
        return False
    return np.allclose(found.coef, wanted.coef, rtol=_ROUNDING, atol=0)
