"""How exporters spell out norms and activations."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from rlx_studio.compiler.passes.canonical.terms import arguments, either_way, number, scalings
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Expand, Pointwise, Reduce, Reshape, Transpose
from rlx_studio.ir.types import broadcast

_ROUNDING = 1e-6
"""How far, relatively, a constant may be from the exact one: a few steps of a float."""

_GATES = {
    "gelu": ("erf", 1, 0.5, Polynomial([0, 1 / math.sqrt(2)])),
    "gelu_approx": ("tanh", 1, 0.5, math.sqrt(2 / math.pi) * Polynomial([0, 1, 0, 0.044715])),
    "silu": ("sigmoid", 0, 1.0, Polynomial([0, 1])),
}
"""Each activation as `x * scale * (offset + function(polynomial(x)))`."""

_DEEPEST_POLYNOMIAL = 6


def viewed_number(value: Value) -> Value | None:
    """A number needs no shape to take part in a pointwise op."""
    if not isinstance(value.op, Pointwise):
        return None
    operands = tuple(map(_bare_number, value.operands))
    if operands == value.operands or broadcast(*(x.shape for x in operands)) != value.shape:
        return None
    return value.builder.add(value.op, *operands)


def chained_transposes(value: Value) -> Value | None:
    if not isinstance(value.op, Transpose) or not isinstance(
        first := value.operands[0].op, Transpose
    ):
        return None
    (x,), order = value.operands[0].operands, [first.order[axis] for axis in value.op.order]
    return x if order == sorted(order) else x.transpose(*order)


def small_power(value: Value) -> Value | None:
    if not (pair := arguments(value, "pow")):
        return None
    x, exponent = pair
    match number(exponent):
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 0.5:
            return x.map("sqrt")
        case -0.5:
            return x.map("rsqrt")
    return None


def division_by_root(value: Value) -> Value | None:
    if not (pair := arguments(value, "div")) or not (square := arguments(pair[1], "sqrt")):
        return None
    inverse = square[0].map("rsqrt")
    return inverse if number(pair[0]) == 1 else pair[0] * inverse


def repeated_centring(value: Value) -> Value | None:
    """`x - mean(x)` is often written once for the variance, and again for the result."""
    x, centre = arguments(value, "sub") or (None, None)
    if x is None or centre is None or centre.op != Reduce("mean") or centre.operands != (x,):
        return None
    for node in value.builder.nodes[x.id : value.id]:
        if node.op == value.op and node.inputs[0] == x.id:
            earlier = Value(value.builder, node.id)
            if (earlier.operands[1].op, earlier.operands[1].operands) == (centre.op, (x,)):
                return earlier
    return None


def gated_activation(value: Value) -> Value | None:
    """GELU, exact or by tanh, and SiLU, with their factors in any order."""
    factorings = (
        (x, gate, outer * left * right)
        for product, outer in scalings(value)
        for first, second in either_way(product, "mul")
        for x, left in scalings(first)
        for gate, right in scalings(second)
    )
    for x, gate, found in factorings:
        for name, (function, offset, scale, polynomial) in _GATES.items():
            if math.isclose(found, scale, rel_tol=_ROUNDING):
                argument = _gate_argument(gate, function, offset)
                if argument and _agree(_polynomial(argument, x), polynomial):
                    return x.map(name)
    return None


def _bare_number(value: Value) -> Value:
    source = value
    while isinstance(source.op, Expand | Reshape):
        (source,) = source.operands
    return value if number(source) is None else source


def _gate_argument(gate: Value, function: str, offset: float) -> Value | None:
    """The y for which this is `offset + function(y)`."""
    terms = [x for x, y in either_way(gate, "add") if number(y) == offset] if offset else [gate]
    return next((y for term in terms for y in arguments(term, function)), None)


def _polynomial(value: Value, x: Value, depth: int = _DEEPEST_POLYNOMIAL) -> Polynomial | None:
    """The value as a polynomial in x, if it is one."""
    if value == x:
        return Polynomial([0, 1])
    if (constant := number(value)) is not None:
        return Polynomial([constant])
    pair = arguments(value, "add") or arguments(value, "mul")
    if divided := arguments(value, "div"):
        divisor = number(divided[1])
        dividend = _polynomial(divided[0], x, depth - 1) if divisor and depth else None
        return dividend / divisor if dividend and divisor else None
    if not pair or not depth:
        return None
    a, b = (_polynomial(term, x, depth - 1) for term in pair)
    if a is None or b is None:
        return None
    return a + b if arguments(value, "add") else a * b


def _agree(found: Polynomial | None, wanted: Polynomial) -> bool:
    if found is None or len(found) != len(wanted):
        return False
    return np.allclose(found.coef, wanted.coef, rtol=_ROUNDING, atol=0)
