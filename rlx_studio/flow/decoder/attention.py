"""Grouped-query self-attention, with its cache."""

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.decoder.specs import SelfAttnPrefillSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.blocks import MultiHeadAttention, RoPE
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.leaves import State
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.types import Type, resized


def self_attention(emit: Emit, x: Value, spec: SelfAttnPrefillSpec) -> Value:
    """Attends over this step's tokens, and over the earlier ones if the flow has a cache."""

    def project(key: str, heads: int, name: str) -> Value:
        return blocks.linear(emit, x, key, heads * spec.head_dim, name, bias=spec.bias)

    _require_sequence(x)
    cos, sin = rope_rows(emit, x.shape[1])
    q = project(spec.q_key, spec.num_heads, "q_proj")
    k = project(spec.k_key, spec.num_kv_heads, "k_proj")
    v = project(spec.v_key, spec.num_kv_heads, "v_proj")
    q = q.apply(RoPE(spec.head_dim), cos, sin, name="q_rope")
    k = k.apply(RoPE(spec.head_dim), cos, sin, name="k_rope")
    if emit.state.cache_rows:
        if not spec.mask.causal:
            raise StudioError("attention over a kv_cache must be causal")
        k, v = _cached(emit, k, "k_cache"), _cached(emit, v, "v_cache")

    position = [emit.position()] if spec.mask.causal else []
    mask = [emit.state.key_mask] if emit.state.key_mask else []
    core = Attention(
        scale=spec.head_dim**-0.5 if spec.score_scale is None else spec.score_scale,
        causal=spec.mask.causal,
        window=spec.mask.window,
        softcap=spec.attn_logit_softcap,
        mask="keep" if mask else None,
    )
    attention = MultiHeadAttention(spec.head_dim, core)
    return q.apply(attention, k, v, *position, *mask, name="attention")


def rope_rows(emit: Emit, count: int) -> tuple[Value, Value]:
    cos, sin = emit.state.rope_cos, emit.state.rope_sin
    if cos is None or sin is None:
        raise StudioError("attention needs an earlier rope_tables stage")
    return emit.step_rows(cos, count, "rope_cos"), emit.step_rows(sin, count, "rope_sin")


def _cached(emit: Emit, rows: Value, name: str) -> Value:
    """The cache with this step's rows in it. Prefill and decode give it the same name."""
    path = join_scope(emit.module.nodes[rows.id].scope, name)
    table = Type(resized(rows.shape, 1, emit.state.cache_rows))
    cache = emit.module.add(State(path, table), name=name)
    return cache.apply(RowWrite(), rows, emit.position(), name=name)


def _require_sequence(x: Value) -> None:
    if len(x.shape) != 3:
        raise StudioError(f"attention needs [batch, sequence, hidden], but got {list(x.shape)}")
