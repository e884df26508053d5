"""Pieces of exemplars that several groups share: attention, a gated FFN and a layer."""

from dataclasses import replace
from typing import Any

from rlx_studio.compiler.fusion.exemplar import EPS, WIDTH, Sketch
from rlx_studio.flow.decoder.attention import self_attention
from rlx_studio.flow.decoder.latent import latent_attention
from rlx_studio.flow.decoder.specs import (
    LatentAttentionSpec,
    NormSpec,
    RopeSpec,
    SelfAttnPrefillSpec,
)
from rlx_studio.ir.builder import Value

HEADS, KV_HEADS, DEPTH = 4, 2, 16
ROPE = RopeSpec(frequencies=tuple(100.0 ** -(pair / 8) for pair in range(DEPTH // 2)))


def cached_attention(s: Sketch, x: Value, capacity: int = 256, **options: Any) -> Value:
    s.keep_caches(capacity)
    for name, heads in (
        ("q", HEADS * (1 + options.get("output_gate", 0))),
        ("k", KV_HEADS),
        ("v", KV_HEADS),
    ):
        s.weight(f"{name}.weight", heads * DEPTH, WIDTH)
    spec = SelfAttnPrefillSpec(
        "q.weight", "k.weight", "v.weight", HEADS, DEPTH, KV_HEADS, rope=ROPE
    )
    return self_attention(s, x, replace(spec, **options))


def decode(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(1))


def normed_heads(s: Sketch, **options: Any) -> Value:
    options |= {name: NormSpec(f"{name}.weight", EPS) for name in ("q_norm", "k_norm")}
    return cached_attention(s, s.tokens(1), **options)


def gated_attention(s: Sketch) -> Value:
    return normed_heads(s, output_gate=True)


def decoder_layer(s: Sketch, tokens: int = 1) -> Value:
    x = s.tokens(tokens)
    x = x + s.linear(cached_attention(s, s.norm(x, "input_norm")), "o_proj")
    normed = s.norm(x, "post_norm")
    hidden = s.linear(normed, "gate_proj").map("silu") * s.linear(normed, "up_proj")
    return x + s.linear(hidden, "down_proj")


def gate_and_up(s: Sketch) -> Value:
    x = s.tokens(1)
    return s.linear(x, "gate_proj").map("silu") * s.linear(x, "up_proj")


def latent_layer(s: Sketch, tokens: int) -> Value:
    x = s.tokens(tokens)
    s.keep_caches()
    spec = LatentAttentionSpec(
        prefix="attention",
        num_heads=HEADS,
        q_rank=None,
        kv_rank=32,
        content_dim=DEPTH,
        rope_dim=DEPTH,
        value_dim=DEPTH,
        score_scale=(2 * DEPTH) ** -0.5,
        rope=ROPE,
        eps=EPS,
    )
    return latent_attention(s, x, spec)
