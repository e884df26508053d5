"""DeepSeek V2 and V3: latent attention, and grouped experts beside shared ones."""

from collections.abc import Callable
from dataclasses import replace

from rlx_studio.flow.decoder.specs import DecoderLayerSpec, LatentAttentionSpec, RouterSpec
from rlx_studio.models.families.decoders import router_config
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.decoders.rope_config import read_rope, rope_section, yarn_gain
from rlx_studio.models.families.pretrained import ModelFiles

DEFAULTS = {
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
V2 = {"n_shared_experts": 2}
V3 = {
    "n_shared_experts": 1,
    "first_k_dense_replace": 3,
    "n_group": 8,
    "topk_group": 4,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
}

_LATENT_EPS = 1e-6
"""The latents' norms take this, whatever `rms_norm_eps` says."""


def deepseek_v2(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, "DeepseekV2ForCausalLM", defaults=DEFAULTS | V2)
    config = read.config
    config.require(scoring_func="softmax", norm_topk_prob=False, mlp_bias=False)
    config.ignore("n_group", "topk_group")
    methods = {"greedy": False, "group_limited_greedy": True}
    grouped = config.choice("topk_method", methods, "greedy")

    def routed(router: RouterSpec) -> RouterSpec:
        return replace(
            router, groups=router_config.expert_groups(config, router, 1) if grouped else None
        )

    return _deepseek(read, routed, interleaved=True)


def deepseek_v3(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, "DeepseekV3ForCausalLM", defaults=DEFAULTS | V3)
    config = read.config
    config.require(scoring_func="sigmoid", topk_method="noaux_tc")
    config.ignore("num_nextn_predict_layers", "num_mtp_layers")  # A drafting head.

    def routed(router: RouterSpec) -> RouterSpec:
        bias = router.key.replace(".weight", ".e_score_correction_bias")
        groups = router_config.expert_groups(config, router, 2)
        return replace(router, scoring="sigmoid", bias_key=bias, groups=groups)

    return _deepseek(read, routed, interleaved=config.flag("rope_interleave", True))


def _deepseek(
    read: ConfigReader, routed: Callable[[RouterSpec], RouterSpec], interleaved: bool
) -> Decoder:
    config, attention = read.config, _attention(read, interleaved)
    config.require(moe_layer_freq=1)
    config.ignore("ep_size", "intermediate_size")
    dense, shared = config.count("first_k_dense_replace"), config.count("n_shared_experts")
    scale = config.number("routed_scaling_factor", 1)

    def layer(index: int) -> DecoderLayerSpec:
        router = routed(replace(router_config.router(read, index, "n_routed_experts"), scale=scale))
        mixture = router_config.mixture(read, index, router, shared)
        ffn = read.ffn(index) if index < dense else mixture
        mixer = replace(attention, prefix=f"{read.prefix(index)}.self_attn")
        return read.layer(index, mixer, ffn, output_bias=attention.bias)

    return read.decoder("llama32", layer)


def _attention(read: ConfigReader, interleaved: bool) -> LatentAttentionSpec:
    config = read.config
    heads = config.size("num_attention_heads")
    content, turned = config.size("qk_nope_head_dim"), config.size("qk_rope_head_dim")
    if turned % 2:
        raise config.refusal("qk_rope_head_dim", "RoPE needs it to be even")
    config.require(num_key_value_heads=heads)
    config.ignore("head_dim", "qk_head_dim")  # Both follow from the widths above.
    rope, sharpen = rope_section(config), 1.0
    if weight := rope.number("mscale_all_dim", 0, zero=True):
        sharpen = yarn_gain(rope.number("factor"), weight)
    return LatentAttentionSpec(
        prefix="",
        num_heads=heads,
        q_rank=config.count("q_lora_rank") or None,
        kv_rank=config.size("kv_lora_rank"),
        content_dim=content,
        rope_dim=turned,
        value_dim=config.size("v_head_dim"),
        score_scale=sharpen**2 * (content + turned) ** -0.5,
        rope=replace(read_rope(config, turned), interleaved=interleaved),
        eps=_LATENT_EPS,
        bias=config.flag("attention_bias"),
    )
