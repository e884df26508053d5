"""Mixtral: Mistral with a mixture of experts in every layer."""

from dataclasses import replace

from rlx_studio.flow.decoder.specs import DecoderLayerSpec, MixtureSpec
from rlx_studio.models.families.decoders import router_config
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.pretrained import ModelFiles

DEFAULTS = {
    "num_key_value_heads": 8,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "rms_norm_eps": 1e-5,
}


def mixtral(source: ModelFiles) -> Decoder:
    base = {} if "rope_parameters" in source.config else {"rope_theta": 1e6}
    read = ConfigReader(source, "MixtralForCausalLM", defaults=DEFAULTS | base)
    read.config.require(attention_bias=False, mlp_bias=False, norm_topk_prob=True)
    read.config.ignore("router_jitter_noise")  # It acts only in training.

    def layer(index: int) -> DecoderLayerSpec:
        router = replace(router_config.router(read, index, "num_local_experts"), normalise=True)
        ffn = MixtureSpec(router=router, experts=read.ffn(index, "mlp.experts"))
        return read.layer(index, read.attention(index, mask=read.window), ffn)

    return read.decoder("llama32", layer)
