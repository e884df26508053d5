"""LLaMA 1 to 3, and the models that share its layout."""

from dataclasses import replace

from rlx_studio.flow.decoder.specs import DecoderLayerSpec
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.pretrained import ModelFiles


def llama(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, "LlamaForCausalLM")
    bias, mlp_bias = read.config.flag("attention_bias"), read.config.flag("mlp_bias")

    def layer(index: int) -> DecoderLayerSpec:
        ffn = replace(read.ffn(index), bias=mlp_bias)
        return read.layer(index, read.attention(index, bias=bias), ffn, output_bias=bias)

    return read.decoder("llama32", layer)
