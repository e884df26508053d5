"""Exact integer arithmetic in 32 bits, and overflow checks for files that declare 64."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.leaves import Iota, Param
from rlx_studio.ir.primitives import Pointwise, Reduce
from rlx_studio.ir.quantised import Whole
from rlx_studio.ir.rewrite import keep_only
from rlx_studio.ir.types import Array, DType
from rlx_studio.ir.weights import Literal

F32_BITS = 24
"""A float holds every integer of this many bits."""

_ON_FLOATS: dict[Op, Op] = {
    **{Pointwise(name): Pointwise(name) for name in ("add", "sub", "mul", "neg", "abs")},
    Pointwise("quotient"): Pointwise("div"),
    Reduce("sum"): Reduce("sum"),
}
"""The ops whose result may not fit a word, each with the op that estimates it in floats."""

_FLAG_PREFIX = "overflow: "


def literal(builder: Builder, values: Array, name: str) -> Value:
    """Weights are floats, so integers too long for one are carried in two."""
    if np.array_equal(values.ravel(), np.arange(values.size)):
        count = builder.add(Iota(values.size))
        return count if values.ndim == 1 else count.reshape(*values.shape)
    values = values.astype(np.int64)
    if np.abs(values).max() <= 2**F32_BITS:
        return builder.add(Param(Literal.of(name, values)), name=name).map("to_i32")
    high, low = (literal(builder, part, name) for part in np.divmod(values, 2**16))
    return high * 2**16 + low


def order_reversed(x: Value) -> Value:
    """In the opposite order, and its own inverse. The lowest integer has no negative."""
    return -x if x.type.dtype is DType.F32 else -1 - x


def row_mean(x: Value) -> Value:
    if x.type.dtype is DType.F32:
        return x.reduce("mean")
    return x.reduce("sum").map("quotient", x.shape[-1])


def integer_power(base: Value, exponent: int) -> Value:
    """To a power that is not negative, by squaring."""
    if exponent < 2:
        return base if exponent else base * 0 + 1
    root = integer_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


class WideInteger(NamedTuple):
    """Says of a node that its source has it in 64 bits, so that it must not wrap."""

    place: str
    through_double: bool = False
    """Whether it passes through an f32, where its source has a double or no float at all."""


def overflow_flags(builder: Builder, wide: Mapping[int, WideInteger]) -> dict[str, Value]:
    """Extra outputs, each of which is 1 if a result did not fit. `checked` reads them."""
    found: dict[str, Value] = {}
    for node, (place, through_double) in wide.items():
        bits = F32_BITS if through_double else 31
        if misses := _misses(Value(builder, node), builder.nodes[node], bits):
            flag = misses.map("to_i32").reshape(-1).reduce("max")
            name = f"{_FLAG_PREFIX}{place}: an integer there reaches 2^{bits}"
            found[name] = found[name].map("max", flag) if name in found else flag
    return found


def flags_alone(graph: Graph) -> Graph:
    named = zip(graph.output_names, graph.outputs, strict=True)
    flags = {name: node for name, node in named if name.startswith(_FLAG_PREFIX)}
    return keep_only(Graph(graph.name, graph.nodes, tuple(flags.values()), tuple(flags)), ())


def checked(outputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs without the overflow flags. Raises if any flag is set."""
    for name, values in outputs.items():
        if name.startswith(_FLAG_PREFIX) and values.any():
            raise StudioError(
                f"{name.removeprefix(_FLAG_PREFIX)}, which Studio cannot compute exactly"
            )
    return {name: values for name, values in outputs.items() if not name.startswith(_FLAG_PREFIX)}


def _misses(result: Value, node: Node, bits: int) -> Value | None:
    operands = result.operands
    if node.op in _ON_FLOATS and node.dtype is DType.I32:
        # Wrapping moves a result by 2^32 or more, which is far more than rounding does.
        first, *others = (x.map("to_f32") for x in operands)
        distance = first.apply(_ON_FLOATS[node.op], *others) - result.map("to_f32")
        return _reaches(distance, 31)
    if node.op == Pointwise("to_f32") and bits == F32_BITS:
        return _reaches(result, bits)
    if node.op in (Pointwise("to_i32"), Whole()) and operands[0].type.dtype is DType.F32:
        return _reaches(operands[0], bits)
    return None


def _reaches(x: Value, bits: int) -> Value:
    return x.builder.constant(2.0**bits) <= x.map("abs")
