"""How upstream RLX and exported decoders write caches, shared heads and norms."""

import numpy as np

from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.leaves import Input, Leaf, Param
from rlx_studio.ir.primitives import (
    Concat,
    Expand,
    Narrow,
    Pad,
    Pointwise,
    Reshape,
    RowWrite,
    Transpose,
)
from rlx_studio.ir.types import Array, DType
from rlx_studio.ir.weights import Literal

_REARRANGING = Concat | Expand | Narrow | Reshape | Transpose


def cache_grown_by_concat(grown: Value) -> Value | None:
    """`concat(past, rows)` is the past with room for more, and a row write."""
    if grown.op != Concat(1) or len(grown.shape) != 3 or len(grown.operands) != 2:
        return None
    past, rows = grown.operands
    if not isinstance(past.op, Input) or isinstance(rows.op, Leaf):
        return None
    table = past.apply(Pad(((0, 0), (0, rows.shape[1]), (0, 0)))).map("copy")
    return table.apply(RowWrite(), rows, grown.builder.constant(past.shape[1], DType.I32))


def repeated_key_heads(attention: Value) -> Value | None:
    """Attention shares key and value heads itself, so copies of them are not needed."""
    if not isinstance(attention.op, Attention):
        return None
    q, k, v, *extras = attention.operands
    keys, values = _without_repeats(k), _without_repeats(v)
    if keys and values and keys.shape[2] == values.shape[2]:
        return q.apply(attention.op, keys, values, *extras)
    return None


def added_zeros(add: Value) -> Value | None:
    if add.op == Pointwise("add"):
        for x, zeros in (add.operands, add.operands[::-1]):
            weight = zeros.op.weight if isinstance(zeros.op, Param) else None
            if isinstance(weight, Literal) and x.type == add.type and not weight.values.any():
                return x
    return None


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
