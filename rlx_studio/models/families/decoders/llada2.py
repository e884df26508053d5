"""LLaDA2, a diffusion language model: bidirectional attention, and grouped experts.

No outside implementation has been compared with this one, so it takes random weights only.
"""

from dataclasses import replace

from rlx_studio.errors import StudioError
from rlx_studio.flow.decoder.specs import DecoderLayerSpec
from rlx_studio.flow.specs import MaskKind
from rlx_studio.models.families.decoders import router_config
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.pretrained import ModelFiles

DEFAULTS = {"partial_rotary_factor": 0.5, "norm_topk_prob": True}


def llada2(source: ModelFiles) -> Decoder:
    if source.has_weights:
        raise StudioError(
            f"{source.name}: Studio's LLaDA2 has no outside reference, so it reads no checkpoint;"
            " use --random-weights to inspect and time it"
        )
    read = ConfigReader(source, "LLaDA2MoeModelLM", defaults=DEFAULTS, partial_rope=True)
    config = read.config
    config.require(score_function="sigmoid", moe_router_enable_expert_bias=True)
    config.require(use_bias=False, use_sliding_window=False)
    config.require(use_rmsnorm=True, norm_head=False, norm_softmax=False)
    config.require(rotary_dim=2 * len(read.rope.frequencies))
    config.ignore("sliding_window", "max_window_layers", "using_split_qkv_in_self_attention")
    bias, qk_norm = config.flag("use_qkv_bias"), config.flag("use_qk_norm", True)
    dense, shared = config.count("first_k_dense_replace"), config.count("num_shared_experts")

    def layer(index: int) -> DecoderLayerSpec:
        router = router_config.router(read, index, "num_experts")
        router = replace(
            router,
            scoring="sigmoid",
            bias_key=f"{read.prefix(index)}.mlp.gate.expert_bias",
            groups=router_config.expert_groups(config, router, 2),
            scale=config.number("routed_scaling_factor", 1),
        )
        ffn, mixture = read.ffn(index), router_config.mixture(read, index, router, shared)
        attention = read.attention(index, mask=MaskKind.NONE, bias=bias, qk_norm=qk_norm)
        return read.layer(index, attention, ffn if index < dense else mixture)

    return read.decoder("llada2", layer)
