"""How exporters spell out RoPE: on whole heads, by tables that hold each angle twice."""

import numpy as np

from rlx_studio.compiler.passes.canonical.terms import arguments, either_way
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Rope
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import Concat, Narrow, Pointwise, Reshape
from rlx_studio.ir.weights import Literal


def rotated_half(value: Value) -> Value | None:
    """`x * cos + concat(-second half, first half) * sin`."""
    for straight, crossed in either_way(value, "add"):
        for turned, sin in either_way(crossed, "mul"):
            for x, cos in either_way(straight, "mul"):
                if x.type == value.type and _is_turned(turned, x):
                    tables = [_first_half(table, x.shape[-1]) for table in (cos, sin)]
                    if tables[0] and tables[1]:
                        return x.apply(Rope(), tables[0], tables[1])
    return None


def _is_turned(turned: Value, x: Value) -> bool:
    last = len(x.shape) - 1
    if turned.op != Concat(last) or turned.shape != x.shape or len(turned.operands) != 2:
        return False
    half, (negated, first) = x.shape[-1] // 2, turned.operands
    found = [(part.op, part.operands) for part in (*arguments(negated, "neg"), first)]
    return found == [(Narrow(last, start, half), (x,)) for start in (half, 0)]


def _first_half(table: Value, width: int) -> Value | None:
    """If the second is known to be the same."""
    if table.shape[-1:] != (width,):
        return None
    op, builder = table.op, table.builder
    if isinstance(op, Param) and isinstance(op.weight, Literal):
        first, second = np.split(op.weight.values, 2, axis=-1)
        is_doubled = np.array_equal(first, second)
        return builder.add(Param(Literal.of(op.weight.name, first))) if is_doubled else None
    return table.narrow(-1, 0, width // 2) if _is_doubled(table) else None


def _is_doubled(table: Value) -> bool:
    operands = table.operands
    if isinstance(table.op, Reshape):
        return operands[0].shape[-1:] == table.shape[-1:] and _is_doubled(operands[0])
    if isinstance(table.op, Pointwise):
        return all(_is_doubled(x) for x in operands if x.shape[-1:] == table.shape[-1:])
    return table.op == Concat(len(table.shape) - 1) and operands == (operands[0],) * 2
