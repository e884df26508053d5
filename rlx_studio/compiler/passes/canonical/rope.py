"""Canonical RoPE, from exporters' form: on whole heads, by tables that hold each angle twice."""

import numpy as np

from rlx_studio.compiler.passes.canonical.terms import Values, rewrites
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Rope
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.pattern import call, op, var
from rlx_studio.ir.primitives import Concat, Narrow, Pointwise, Reshape
from rlx_studio.ir.weights import Literal

_FIRST, _SECOND = (op(Narrow, var("x")).named(name) for name in ("first", "second"))
_TURNED = op(Concat, call("neg", _SECOND), _FIRST).named("turned")


@rewrites(var("x") * var("cos") + _TURNED * var("sin"))
def rotated_half(m: Values) -> Value | None:
    last, width = len(m.x.shape) - 1, m.x.shape[-1]
    halves = Narrow(last, 0, width // 2), Narrow(last, width // 2, width // 2)
    if not m.x.type == m.turned.type == m.root.type or m.turned.op != Concat(last):
        return None
    if (m.first.op, m.second.op) != halves:
        return None
    cos, sin = (_first_half(table, width) for table in (m.cos, m.sin))
    return m.x.apply(Rope(), cos, sin) if cos and sin else None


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
    pending = {table.id: table}
    while pending:  # The latest first, so that each is met once.
        value = pending.pop(max(pending))
        operands = value.operands
        as_wide = {x.id: x for x in operands if x.shape[-1:] == table.shape[-1:]}
        if isinstance(value.op, Pointwise) or (isinstance(value.op, Reshape) and as_wide):
            pending |= as_wide
        elif value.op != Concat(len(value.shape) - 1) or operands != (operands[0],) * 2:
            return False
    return True
