"""Phi-3 and Phi-4: LLaMA with q, k and v stored as one tensor, and gate and up as another."""

from dataclasses import replace

from rlx_studio.flow.decoder.specs import DecoderLayerSpec
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.config import Config

DEFAULTS = {"rms_norm_eps": 1e-5}


def phi3(source: ModelFiles) -> Decoder:
    source = replace(source, config=_with_longrope(source.config))
    read = ConfigReader(source, "Phi3ForCausalLM", defaults=DEFAULTS, partial_rope=True)
    read.config.require(attention_bias=False, mlp_bias=False, lm_head_bias=False)
    read.config.require(full_attn_mod=1, interpolate_factor=1)

    def layer(index: int) -> DecoderLayerSpec:
        prefix = read.prefix(index)
        qkv, gate_up = f"{prefix}.self_attn.qkv_proj.weight", f"{prefix}.mlp.gate_up_proj.weight"
        attention = read.attention(index, mask=read.window, q_key=qkv, fused=True)
        return read.layer(index, attention, replace(read.ffn(index), gate_key=gate_up, fused=True))

    return read.decoder("llama32", layer)


def _with_longrope(config: Config) -> Config:
    """The first Phi-3 configs call LongRoPE `yarn`, and give it LongRoPE's factors."""
    if not config.values.get("rope_scaling"):
        return config
    scaling = config.section("rope_scaling")
    if (scaling.names("rope_type") or scaling.names("type")) != ["yarn"]:
        return config
    renamed = {**scaling.values, "rope_type": "longrope"}
    return replace(config, values={**config.values, "rope_scaling": renamed})
