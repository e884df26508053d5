"""Taking arithmetic apart, whichever way round it was written."""

from collections.abc import Iterator

from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Constant
from rlx_studio.ir.primitives import Pointwise


def arguments(value: Value, function: str) -> tuple[Value, ...]:
    """Its operands if it applies this function, and otherwise none."""
    op = value.op
    return value.operands if isinstance(op, Pointwise) and op.function == function else ()


def either_way(value: Value, function: str) -> list[tuple[Value, ...]]:
    pair = arguments(value, function)
    return [pair, pair[::-1]] if pair else []


def number(value: Value) -> float | None:
    return value.op.value if isinstance(value.op, Constant) else None


def scalings(value: Value) -> Iterator[tuple[Value, float]]:
    """Every x and c for which this is `x * c`, from the value itself inwards."""
    scale = 1.0
    while True:
        yield value, scale
        products = [(x, c) for x, y in either_way(value, "mul") if (c := number(y))]
        if (pair := arguments(value, "div")) and (divisor := number(pair[1])):
            products.append((pair[0], 1 / divisor))
        if not products:
            return
        value, scale = products[0][0], scale * products[0][1]
