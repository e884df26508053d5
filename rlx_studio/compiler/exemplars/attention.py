from dataclasses import replace
from typing import Any

import numpy as np

from rlx_studio.compiler.exemplars.sketch import EPS, INT8, WIDTH, Sketch, exemplar
from rlx_studio.flow.decoder.attention import self_attention
from rlx_studio.flow.decoder.specs import NormSpec, RopeSpec, SelfAttnPrefillSpec
from rlx_studio.flow.specs import MaskKind
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention

HEADS, KV_HEADS, DEPTH = 4, 2, 16
ROPE = RopeSpec(frequencies=tuple(100.0 ** -(pair / 8) for pair in range(DEPTH // 2)))
_HEAD_NORMS: dict[str, Any] = {
    name: NormSpec(f"{name}.weight", EPS) for name in ("q_norm", "k_norm")
}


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


@exemplar(
    "flash_decode",
    "rope",
    "rope_kv_append",
    "rope_qk_one_launch",
    "row_write",
    "qkv_head_epilogue",
    "mat_mul_rope",
    "attn_gqa_row_packing",
    "kv_cache_quant",
    "hadamard_rotation",
    "host_resident_kv",
)
def decode(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(1))


@exemplar()
def flash_prefill(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(9))


@exemplar()
def attention_variants_inline(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(9), mask=MaskKind.sliding_window(3), attn_logit_softcap=2.0)


@exemplar()
def attn_lse_merge(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(1), capacity=1024)


@exemplar("qk_norm_rope", "qk_norm_rope_kv_append", "horizontal_norm_rope_insert")
def normed_heads(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(1), **_HEAD_NORMS)


@exemplar("attn_output_gate", "qk_norm_rope_gate_split")
def gated_heads(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(1), output_gate=True, **_HEAD_NORMS)


@exemplar(off=("row_write",))
def cross_layer_launch(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(1))


@exemplar(settings=INT8)
def attn_output_quant(s: Sketch) -> Value:
    return s.linear(cached_attention(s, s.tokens(1)), "o_proj")


@exemplar()
def mixed_batch_attention(s: Sketch) -> dict[str, Value]:
    queries, outputs = s.input("queries", 1, 6, HEADS, DEPTH), {}
    for name, start, count in (("chunk", 0, 5), ("single", 5, 1)):
        k, v = (s.input(f"{name}_{part}", 1, 12, KV_HEADS, DEPTH) for part in "kv")
        outputs[name] = queries.narrow(1, start, count).apply(
            Attention(DEPTH**-0.5), k, v, name=name
        )
    return outputs


@exemplar()
def sparse_attention(s: Sketch) -> Value:
    """The approximation holds only where attention gathers on a few blocks, as it does here."""
    q = s.input("q", 1, 1, HEADS, DEPTH) * 0.1 + 1.0
    k, v = (s.input(name, 1, 256, KV_HEADS, DEPTH) for name in "kv")
    salient = np.repeat(np.arange(16) % 8 == 3, 16).reshape(256, 1, 1)
    return q.apply(Attention(DEPTH**-0.5), k * 0.3 + s.synth_param("salience", 2.0 * salient), v)
