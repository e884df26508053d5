"""ONNX Runtime's attention and rotary ops, as the `Attention` and `Rope` composites.

Within this module heads are `[B, S, heads, D]`. A cache in the file is `[B, heads, S, D]`.
"""

from collections.abc import Sequence
from typing import Any

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import UNREACHABLE, Attention, Rope
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.types import DType
from rlx_studio.models.readers.onnx.ops.matmul import matmul
from rlx_studio.models.readers.onnx.ops.quantised import matmul_integer_to_float
from rlx_studio.models.readers.onnx.ops.table import Known, op, require
from rlx_studio.models.readers.onnx.ops.views import gathered, narrowed, padded
from rlx_studio.models.readers.onnx.tensors import Tensor, UnsupportedError, cast, expanded, lift

_FILTER = -10000.0


def _heads(x: Value, count: int) -> Value:
    return x.reshape(*x.shape[:2], count, -1)


def _turned(x: Value) -> Value:
    """From either of the two orders of axes to the other."""
    return x.transpose(0, 2, 1, 3)


def _count(like: Value, length: int) -> Value:
    return like.builder.add(Iota(length))


def _after(past: Tensor | None, new: Value) -> Value:
    if past is None or 0 in past.shape:
        return new
    return new.builder.concat([_turned(lift(new.builder, past)), new], 1)


def _penalty(mask: Value, batch: int, keys: int, value: float) -> Value:
    """From a length for each row, then perhaps a start for each; or from zeros and ones."""
    if len(mask.shape) == 1:
        require("a mask of length", mask.shape[0], (batch, 2 * batch))
        key, bounds = _count(mask, keys), mask.reshape(-1, batch, 1)
        kept = key.map("lt", narrowed(bounds, 0, 0, 1))
        if bounds.shape[0] == 2:
            kept = kept.map("and", bounds.narrow(0, 1, 1) <= key)
    else:
        require("a mask of rank", len(mask.shape), (2, 3))
        kept = mask.builder.constant(0, DType.I32).map("lt", mask)
    rows = kept.reshape(batch, 1, -1, kept.shape[-1])
    return rows.map("where", mask.builder.constant(0), value)


def _attended(
    q: Value,
    k: Value,
    v: Value,
    scale: float,
    biases: Sequence[Value | None],
    first: int | None = None,
    window: int | None = None,
    softcap: float = 0.0,
) -> Value:
    """It is causal if `first`, the position of the first query, is given."""
    (batch, queries, heads, depth), terms = q.shape, [x for x in biases if x]
    extras = [] if first is None else [q.builder.constant(first, DType.I32)]
    if terms:
        extras.append(expanded(sum(terms[1:], terms[0]), batch, heads, queries, k.shape[1]))
    core = Attention(
        scale or depth**-0.5, first is not None, window, softcap or None, "bias" if terms else None
    )
    return q.apply(core, k, v, *extras).reshape(batch, queries, -1)


@op("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *shared_cache: Tensor,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    if not (k and v) or any(x is not None for x in shared_cache):
        raise UnsupportedError("packed operands or a shared cache")
    parts, start = [], 0
    for x in (q, k, v):
        if len(x.shape) == 4:
            parts.append(_turned(x))
            continue
        parts.append(_heads(x + bias.narrow(0, start, x.shape[2]) if bias else x, num_heads))
        start += x.shape[2]
    q, k, v = parts[0], _after(past_key, parts[1]), _after(past_value, parts[2])
    penalty = mask and _penalty(mask, q.shape[0], k.shape[1], mask_filter_value)
    first = k.shape[1] - parts[1].shape[1] if unidirectional else None
    return [_attended(q, k, v, scale, [penalty, score_bias], first), _turned(k), _turned(v)]


def _self_attention(
    packed: Value,
    mask: Value | None,
    past: Tensor | None,
    score_bias: Value | None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """Its cache is the keys and the values, stacked."""
    require("do_rotary", do_rotary, [0])
    require("past_present_share_buffer", past_present_share_buffer, [0])
    widths, builder = qkv_hidden_sizes or [packed.shape[2] // 3] * 3, packed.builder
    q, k, v = (packed.narrow(2, sum(widths[:i]), widths[i]) for i in range(3))
    pasts: list[Value | None] = [None, None]
    if past is not None and 0 not in past.shape:
        pasts = [lift(builder, past).narrow(0, i, 1).reshape(*past.shape[1:]) for i in (0, 1)]
    y, *present = multi_head_attention(
        q,
        k,
        v,
        mask=mask,
        score_bias=score_bias,
        past_key=pasts[0],
        past_value=pasts[1],
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    if widths[1] != widths[2]:
        return [y]
    return [y, builder.concat([x.reshape(1, *x.shape) for x in present], 0)]


@op("com.microsoft.Attention")
def attention(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Tensor | None = None,
    score_bias: Value | None = None,
    past_length: Tensor | None = None,
    **options: Any,
) -> list[Value]:
    packed = matmul(x, weight)
    return _self_attention(packed + bias if bias else packed, mask, past, score_bias, **options)


@op("com.microsoft.QAttention")
def quantised_attention(
    x: Tensor,
    weight: Tensor,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **options: Any,
) -> list[Value]:
    packed = matmul_integer_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(packed, mask, past, None, **options)


def _angles(positions: Value, cos: Value, sin: Value) -> list[Value]:
    tokens = positions.shape[-1]
    return [gathered(x, 0, positions).reshape(-1, tokens, 1, x.shape[1]) for x in (cos, sin)]


def _rotated(x: Value, tables: Sequence[Value], interleaved: int) -> Value:
    """Tables narrower than half a head turn only the head's first values."""
    width, depth = 2 * tables[0].shape[3], x.shape[3]
    turned = narrowed(x, 3, 0, width).apply(Rope(bool(interleaved)), *tables)
    if width == depth:
        return turned
    return x.builder.concat([turned, x.narrow(3, width, depth - width)], 3)


@op("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A single position is that of the first token."""
    require("is_packed_batching", is_packed_batching, [0])
    require("scale", scale, [1.0])
    apart = len(x.shape) == 4
    heads = _turned(x) if apart else _heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if len(positions.shape) < 2:
        positions = positions.reshape(1, 1) + _count(x, heads.shape[1])
    if rotary_embedding_dim:
        cos, sin = (narrowed(y, 1, 0, rotary_embedding_dim // 2) for y in (cos, sin))
    turned = _rotated(heads, _angles(positions, cos, sin), interleaved)
    return _turned(turned) if apart else turned.reshape(*x.shape)


def _written(past: Tensor | None, new: Value, start: Value | None, rows: int) -> Value:
    """A cache of so many rows: the past up to `start` `[B, 1]`, then the new rows, then zeros."""

    def grown(x: Value) -> Value:
        return padded(x, [(0, 0), (0, rows - x.shape[1]), (0, 0), (0, 0)])

    if start is None or past is None or 0 in past.shape:
        return grown(new)
    batch, tokens, heads, depth = new.shape
    if (*past.shape[:2], *past.shape[3:]) != (batch, heads, depth):
        raise StudioError(f"its cache is {list(past.shape)}, not [{batch}, {heads}, past, {depth}]")
    place = _count(new, rows) - start
    if tokens > 1:
        own = (
            place.map("max", 0).map("min", tokens - 1) + _count(new, batch).reshape(-1, 1) * tokens
        )
        new = gathered(new.reshape(-1, heads, depth), 0, own)
    place = place.reshape(batch, rows, 1, 1)
    later = place.map("lt", tokens).map("where", new, 0)
    return place.map("lt", 0).map("where", grown(_turned(lift(new.builder, past))), later)


@op("com.microsoft.GroupQueryAttention")
def group_query_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last: Value | None = None,
    total: Known | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    score_bias: Value | None = None,
    *others: Tensor,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Value]:
    """`last` is the position of each row's last token. A prompt has no past, and starts at 0."""
    if smooth_softmax == 1 or any(x is not None for x in others):
        raise UnsupportedError("attention sinks or a quantised cache")
    if last is None or total is None:
        raise ValueError("it has no sequence lengths")
    if k and v:
        q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    else:
        packed = _heads(q, num_heads + 2 * kv_num_heads)
        q = packed.narrow(2, 0, num_heads)
        k, v = (packed.narrow(2, num_heads + i * kv_num_heads, kv_num_heads) for i in (0, 1))
    batch, tokens = q.shape[:2]
    rows = max(total.item(), 0 if past_key is None else past_key.shape[2])
    start = None if total.item() == tokens else cast(last, DType.I32).reshape(-1, 1) + (1 - tokens)
    own = start + _count(q, tokens) if start else _count(q, tokens)
    if do_rotary and cos and sin:
        if not positions and total.item() > cos.shape[0]:
            raise StudioError(f"it has angles for {cos.shape[0]} positions, not {total.item()}")
        tables = _angles(positions or own, cos, sin)
        q, k = (_rotated(x, tables, rotary_interleaved) for x in (q, k))
    keys, values = _written(past_key, k, start, rows), _written(past_value, v, start, rows)
    window = local_window_size - 1 if local_window_size > 0 else None
    if start:
        back = own.reshape(batch, 1, tokens, 1) - _count(q, rows)
        seen = q.builder.constant(0, DType.I32) <= back
        seen = seen if window is None else seen.map("and", back <= window)
        span = seen.map("where", q.builder.constant(0), UNREACHABLE)
        y = _attended(q, keys, values, scale, [span, score_bias], softcap=softcap)
    else:
        y = _attended(q, k, v, scale, [score_bias], 0, window, softcap)
    return [y, _turned(keys), _turned(values)]
