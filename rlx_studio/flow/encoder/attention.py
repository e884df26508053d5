"""Bidirectional attention over a sequence, an image grid, or windows of a grid."""

from rlx_studio.errors import StudioError
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import grids, position_tables
from rlx_studio.flow.encoder.parts import dense, split
from rlx_studio.flow.encoder.specs import EncoderAttentionSpec, Grid, Tokens
from rlx_studio.ir.blocks import MultiHeadAttention, RoPE
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Mask


def attend(
    q: Value, k: Value, v: Value, head_dim: int, mask: tuple[Mask, Value] | None = None
) -> Value:
    core = Attention(head_dim**-0.5, mask=mask[0] if mask else None)
    extras = mask[1:] if mask else ()
    return q.apply(MultiHeadAttention(head_dim, core), k, v, *extras, name="attention")


def rotate(x: Value, head_dim: int, tokens: Tokens, name: str) -> Value:
    if tokens.rope is None:
        return x
    return x.apply(RoPE(head_dim, tokens.interleaved), *tokens.rope, name=name)


def self_attention(
    emit: Emit, x: Value, prefix: str, spec: EncoderAttentionSpec, tokens: Tokens, width: int
) -> Value:
    """From `[batch, tokens, any width]`, through the output projection to this `width`."""
    if len(x.shape) != 3:
        raise StudioError(f"attention needs [batch, sequence, hidden], but got {list(x.shape)}")
    grid, side, pool = tokens.grid or (1, x.shape[1]), spec.window, spec.query_pool
    with emit.module.scope("self_attn"):
        if side:
            x = _mix(emit, grids.into_windows(x, grid, side), (side, side), prefix, spec, tokens)
            x = grids.from_windows(x, (grid[0] // pool, grid[1] // pool), side // pool)
        else:
            x = _mix(emit, x, grid, prefix, spec, tokens)
        return dense(emit, x, f"{prefix}.{spec.out}", width, "o_proj", bias=spec.out_bias)


def _mix(
    emit: Emit, x: Value, grid: Grid, prefix: str, spec: EncoderAttentionSpec, tokens: Tokens
) -> Value:
    def project(key: str, parts: str) -> Value:
        width = len(parts) * spec.num_heads * spec.head_dim
        return dense(emit, x, f"{prefix}.{key}", width, f"{parts}_proj", bias=spec.qkv_bias)

    packed = len(spec.qkv) == 1
    q, k, v = (
        split(project(spec.qkv[0], "qkv"), *"qkv") if packed else map(project, spec.qkv, "qkv")
    )
    if spec.query_pool > 1:
        q = grids.max_pool(q, grid, spec.query_pool, "q_pool")
    q, k = rotate(q, spec.head_dim, tokens, "q_rope"), rotate(k, spec.head_dim, tokens, "k_rope")

    mask: tuple[Mask, Value] | None = None
    if spec.relative_tables:
        keys = [f"{prefix}.{key}" for key in spec.relative_tables]
        mask = "bias", _relative_bias(emit, q, grid, keys, spec.head_dim)
    elif tokens.bias:
        mask = "bias", tokens.bias
    elif tokens.key_mask:
        mask = "keep", tokens.key_mask
    return attend(q, k, v, spec.head_dim, mask)


def _relative_bias(emit: Emit, q: Value, grid: Grid, keys: list[str], head_dim: int) -> Value:
    """Each query's product with the vectors for its distances from a key's row and column."""

    def vectors(key: str, length: int) -> Value:
        table = emit.weights.weight(key, (2 * length - 1, head_dim))
        return position_tables.computed(
            emit, key, (length, length, head_dim), position_tables.by_distance, table
        )

    batch, count, _ = q.shape
    rows, columns = map(vectors, keys, grid)
    heads = q.reshape(batch, *grid, -1, head_dim)
    by_row = heads.transpose(0, 3, 1, 2, 4).matmul(rows, name="row_bias")
    by_column = heads.transpose(0, 3, 2, 1, 4).matmul(columns, name="column_bias")
    by_row = by_row.reshape(batch, -1, count, grid[0], 1)
    by_column = by_column.transpose(0, 1, 3, 2, 4).reshape(batch, -1, count, 1, grid[1])
    return by_row.map("add", by_column, name="relative_bias").reshape(batch, -1, count, count)
