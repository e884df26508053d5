"""Experts, latent attention and the gated delta net, as the decoder recipe writes them."""

from dataclasses import replace
from typing import Any

from rlx_studio.compiler.exemplars.attention import DEPTH, HEADS, ROPE
from rlx_studio.compiler.exemplars.sketch import EPS, INT8, Sketch, exemplar
from rlx_studio.flow.decoder.delta_net import delta_net
from rlx_studio.flow.decoder.latent import latent_attention
from rlx_studio.flow.decoder.moe import mixture
from rlx_studio.flow.decoder.specs import (
    DeltaNetSpec,
    ExpertGroups,
    GatedFfnSpec,
    LatentAttentionSpec,
    MixtureSpec,
    RouterSpec,
)
from rlx_studio.ir.builder import Value

_ROUTER = RouterSpec(key="router.weight", experts=16, chosen=2, normalise=True)
_SHARED = GatedFfnSpec.hf_mlp("shared", 48)


def _experts(s: Sketch, x: Value, router: RouterSpec = _ROUTER, **options: Any) -> Value:
    return mixture(
        s, x, MixtureSpec(router=router, experts=GatedFfnSpec.hf_mlp("mlp.experts", 32), **options)
    )


@exemplar("router_topk", "moe_gate_up_act", "moe_down_combine")
def one_token(s: Sketch) -> Value:
    return _experts(s, s.tokens(1))


@exemplar()
def moe_direct_pairs(s: Sketch) -> Value:
    return _experts(s, s.tokens(2))


@exemplar("moe_token_sort", "moe_gather_in_operand", "masked_expert_activation")
def many_tokens(s: Sketch) -> Value:
    return _experts(s, s.tokens(11))


@exemplar()
def grouped_topk(s: Sketch) -> Value:
    groups = ExpertGroups(count=4, kept=2, judged_by=2)
    return _experts(s, s.tokens(1), replace(_ROUTER, scoring="sigmoid", groups=groups))


@exemplar("shared_expert_fusion", "router_shared_gate_merge")
def shared_expert(s: Sketch) -> Value:
    return _experts(s, s.tokens(1), shared=_SHARED, shared_gate_key="shared_gate.weight")


@exemplar(off=("moe_down_combine",))
def moe_deferred_finalize(s: Sketch) -> Value:
    x = s.tokens(1)
    return s.norm(x + _experts(s, x))


def _latent(s: Sketch, tokens: int) -> Value:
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


@exemplar()
def mla(s: Sketch) -> Value:
    return _latent(s, 9)


@exemplar("mla_prologue", "mla_unabsorb_in_fold", "strided_values")
def latent_decode(s: Sketch) -> Value:
    return _latent(s, 1)


def _delta(s: Sketch, tokens: int) -> Value:
    x = s.tokens(tokens)
    s.keep_caches()
    heads = {"key_heads": 2, "value_heads": 4, "key_dim": DEPTH, "value_dim": DEPTH}
    return delta_net(
        s, x, DeltaNetSpec(prefix="delta", conv_taps=4, eps=EPS, activation="silu", **heads)
    )


@exemplar(
    "gdn_step",
    "gdn_gating",
    "gdn_gate_projections",
    "gdn_input_epilogue",
    "gdn_decode_whole",
    "conv_bias_silu",
    "conv_silu_l2norm",
    "conv_parts",
)
def delta_decode(s: Sketch) -> Value:
    return _delta(s, 1)


@exemplar()
def gdn_post_conv_prep(s: Sketch) -> Value:
    return _delta(s, 5)


@exemplar(settings=INT8)
def gdn_output_quant(s: Sketch) -> Value:
    return s.linear(_delta(s, 1), "o_proj")
