"""Canonical caches and shared heads, from how upstream RLX and exported decoders write them."""

import numpy as np

from rlx_studio.compiler.passes.canonical.terms import Values, rewrites
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.leaves import Input, Leaf, Param
from rlx_studio.ir.pattern import REST, op, var
from rlx_studio.ir.primitives import Concat, Expand, Narrow, Pad, Reshape, RowWrite, Transpose
from rlx_studio.ir.types import Array, DType
from rlx_studio.ir.weights import Literal

_REARRANGING = Concat | Expand | Narrow | Reshape | Transpose


@rewrites(op(Concat(1), op(Input).named("past"), var("rows")))
def cache_grown_by_concat(m: Values) -> Value | None:
    """`concat(past, rows)` is the past with room for more, and a row write."""
    if len(m.root.shape) != 3 or isinstance(m.rows.op, Leaf):
        return None
    table = m.past.apply(Pad(((0, 0), (0, m.rows.shape[1]), (0, 0)))).map("copy")
    return table.apply(RowWrite(), m.rows, table.builder.constant(m.past.shape[1], DType.I32))


@rewrites(op(Attention, var("q"), var("k"), var("v"), REST))
def repeated_key_heads(m: Values) -> Value | None:
    """Attention shares key and value heads itself, so copies of them are not needed."""
    keys, values = _without_repeats(m.k), _without_repeats(m.v)
    if keys and values and keys.shape[2] == values.shape[2]:
        return m.q.apply(m.root.op, keys, values, *m.rest)
    return None


@rewrites(var("x") + op(Param).named("zeros"))
def added_zeros(m: Values) -> Value | None:
    weight = m.zeros.op.weight if isinstance(m.zeros.op, Param) else None
    zeros = isinstance(weight, Literal) and not weight.values.any()
    return m.x if zeros and m.x.type == m.root.type else None


def _without_repeats(heads: Value) -> Value | None:
    """However the copying is spelled, it is found by following where each element came from."""
    source = _sole_source(heads)
    batch, rows, _, width = heads.shape
    if source is None or source.type.size >= heads.type.size or heads.type.size % source.type.size:
        return None
    copies = heads.type.size // source.type.size
    if heads.shape[2] % copies:
        return None
    numbered = np.arange(source.type.size).reshape(batch, rows, -1, width)
    if not np.array_equal(_origins(heads), numbered.repeat(copies, axis=2)):
        return None
    return source.reshape(*numbered.shape)


def _sole_source(value: Value) -> Value | None:
    if not isinstance(value.op, _REARRANGING):
        return value
    sources = {_sole_source(operand) for operand in value.operands}
    return sources.pop() if len(sources) == 1 else None


def _origins(value: Value) -> Array:
    if not isinstance(value.op, _REARRANGING):
        return np.arange(value.type.size).reshape(value.shape)
    return value.op.evaluate(*map(_origins, value.operands))
