"""Granite: LLaMA with constants that scale its embedding, scores, branches and logits."""

from dataclasses import replace

from rlx_studio.flow.decoder.specs import DecoderLayerSpec
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.pretrained import ModelFiles


def granite(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, "GraniteForCausalLM")
    config = read.config
    bias, mlp_bias = config.flag("attention_bias"), config.flag("mlp_bias")
    scores, branches = (config.number(f"{x}_multiplier", 1) for x in ("attention", "residual"))

    def layer(index: int) -> DecoderLayerSpec:
        attention = read.attention(index, bias=bias, score_scale=scores)
        ffn = replace(read.ffn(index), bias=mlp_bias)
        return read.layer(index, attention, ffn, output_bias=bias, branch_scale=branches)

    return read.decoder(
        "llama32",
        layer,
        embedding_scale=config.number("embedding_multiplier", 1),
        logit_divisor=config.number("logits_scaling", 1),
    )
