"""Grouped-query self-attention."""

from rlx_studio.errors import StudioError
from rlx_studio.flow.blocks import linear, linear_parts
from rlx_studio.flow.decoder.norm import norm
from rlx_studio.flow.decoder.rope import rope_rows
from rlx_studio.flow.decoder.specs import NormSpec, SelfAttnPrefillSpec
from rlx_studio.flow.decoder.state import cached
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.specs import MaskKind
from rlx_studio.ir.blocks import MultiHeadAttention, RoPE
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention


def self_attention(emit: Emit, x: Value, spec: SelfAttnPrefillSpec) -> Value:
    """Attends over this step's tokens, and over the earlier ones if the flow has a cache."""

    def normed(packed: Value, head_norm: NormSpec | None, name: str) -> Value:
        if head_norm is None:
            return packed
        heads = packed.reshape(batch, tokens, -1, spec.head_dim)
        return norm(emit, heads, head_norm, name).reshape(*packed.shape)

    if len(x.shape) != 3:
        raise StudioError(f"attention needs [batch, sequence, hidden], but got {list(x.shape)}")
    batch, tokens, _ = x.shape
    q, k, v = _projections(emit, x, spec)
    gate = None
    if spec.output_gate:
        pairs = q.reshape(batch, tokens, spec.num_heads, 2, spec.head_dim)
        q = pairs.narrow(3, 0, 1, name="query").reshape(batch, tokens, -1)
        gate = pairs.narrow(3, 1, 1, name="gate").reshape(batch, tokens, -1)
    q, k = normed(q, spec.q_norm, "q_norm"), normed(k, spec.k_norm, "k_norm")
    if spec.rope:
        rows, rope = rope_rows(emit, tokens, spec.rope), RoPE(spec.head_dim, spec.rope.interleaved)
        q, k = q.apply(rope, *rows, name="q_rope"), k.apply(rope, *rows, name="k_rope")
    k, v = cached(emit, k, "k_cache"), cached(emit, v, "v_cache")

    scale = spec.head_dim**-0.5 if spec.score_scale is None else spec.score_scale
    mixed = attend(emit, q, k, v, spec.head_dim, scale, spec.mask, spec.attn_logit_softcap)
    if gate is None:
        return mixed
    return mixed.map("mul", gate.map("sigmoid", name="gate"), name="output_gate")


def attend(
    emit: Emit,
    q: Value,
    k: Value,
    v: Value,
    head_dim: int,
    scale: float,
    mask: MaskKind = MaskKind.CAUSAL,
    softcap: float | None = None,
) -> Value:
    """Attention over packed heads, from the flow's position and under its key mask."""
    if emit.state.cache_rows and not mask.causal:
        raise StudioError("attention over a kv_cache must be causal")
    position = [emit.position()] if mask.causal else []
    kept = [emit.state.key_mask] if emit.state.key_mask else []
    core = Attention(scale, mask.causal, mask.window, softcap, mask="keep" if kept else None)
    return q.apply(MultiHeadAttention(head_dim, core), k, v, *position, *kept, name="attention")


def _projections(emit: Emit, x: Value, spec: SelfAttnPrefillSpec) -> list[Value]:
    q_width = spec.num_heads * spec.head_dim * (2 if spec.output_gate else 1)
    kv_width = spec.num_kv_heads * spec.head_dim
    widths = {"q_proj": q_width, "k_proj": kv_width, "v_proj": kv_width}
    if spec.fused:
        return linear_parts(emit, x, spec.q_key, widths, bias=spec.bias, transposed=spec.transposed)
    keys = (spec.q_key, spec.k_key, spec.v_key)
    return [
        linear(emit, x, key, width, name, bias=spec.bias, transposed=spec.transposed)
        for key, (name, width) in zip(keys, widths.items(), strict=True)
    ]
