"""Multi-head latent attention, in its absorbed form.

A head's key and value are linear in the token's latent. So the key's matrix can go to the query,
and the value's can wait until after the mix: every head attends over the same cached row,
`[latent | rotary key]`.
"""

from rlx_studio.flow.blocks import linear
from rlx_studio.flow.decoder.attention import attend
from rlx_studio.flow.decoder.norm import norm
from rlx_studio.flow.decoder.rope import rope_rows
from rlx_studio.flow.decoder.specs import LatentAttentionSpec, NormSpec
from rlx_studio.flow.decoder.state import cached
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.blocks import RoPE
from rlx_studio.ir.builder import Value


def latent_attention(emit: Emit, x: Value, spec: LatentAttentionSpec) -> Value:
    (batch, tokens, _), heads, rank = x.shape, spec.num_heads, spec.kv_rank
    content, turned, row_width = spec.content_dim, spec.rope_dim, spec.kv_rank + spec.rope_dim
    rope, angles = RoPE(turned, spec.rope.interleaved), rope_rows(emit, tokens, spec.rope)

    q = _query(emit, x, spec).reshape(batch, tokens, heads, -1)
    kv_key = f"{spec.prefix}.kv_a_proj_with_mqa.weight"
    kv = linear(emit, x, kv_key, row_width, "kv_a_proj", bias=spec.bias)
    latent = _latent_norm(emit, kv.narrow(-1, 0, rank, name="latent"), spec, "kv_a")
    k_rotary = kv.narrow(-1, rank, turned, name="k_rotary").apply(rope, *angles, name="k_rope")
    rows = cached(emit, emit.module.concat([latent, k_rotary], -1, "kv_row"), "kv_cache")

    stored = (heads * (content + spec.value_dim), rank)
    up = emit.load_param(f"{spec.prefix}.kv_b_proj.weight", shape=stored).reshape(heads, -1, rank)
    key_up = up.narrow(1, 0, content).transpose(0, 2, 1)
    value_up = up.narrow(1, content, spec.value_dim)

    absorbed = _per_head(q.narrow(-1, 0, content, name="q_content"), key_up, "q_absorb")
    q_rotary = q.narrow(-1, content, turned, name="q_rotary").reshape(batch, tokens, -1)
    q_rotary = q_rotary.apply(rope, *angles, name="q_rope").reshape(batch, tokens, heads, turned)
    q = emit.module.concat([absorbed, q_rotary], -1, "q_row").reshape(batch, tokens, -1)

    values = rows.narrow(-1, 0, rank, name="values")
    mixed = attend(emit, q, rows, values, row_width, spec.score_scale)
    expanded = _per_head(mixed.reshape(batch, tokens, heads, rank), value_up, "v_unabsorb")
    return expanded.reshape(batch, tokens, -1)


def _query(emit: Emit, x: Value, spec: LatentAttentionSpec) -> Value:
    prefix, width = spec.prefix, spec.num_heads * (spec.content_dim + spec.rope_dim)
    if spec.q_rank is None:
        return linear(emit, x, f"{prefix}.q_proj.weight", width, "q_proj")
    latent = linear(emit, x, f"{prefix}.q_a_proj.weight", spec.q_rank, "q_a_proj", bias=spec.bias)
    latent = _latent_norm(emit, latent, spec, "q_a")
    return linear(emit, latent, f"{prefix}.q_b_proj.weight", width, "q_b_proj")


def _latent_norm(emit: Emit, latent: Value, spec: LatentAttentionSpec, part: str) -> Value:
    key = f"{spec.prefix}.{part}_layernorm.weight"
    return norm(emit, latent, NormSpec(key, spec.eps), f"{part}_norm")


def _per_head(x: Value, matrices: Value, name: str) -> Value:
    """Each head of `[B, S, heads, in]` by its own matrix, of `[heads, out, in]`."""
    return x.transpose(0, 2, 1, 3).matmul(matrices, name=name).transpose(0, 2, 1, 3)
