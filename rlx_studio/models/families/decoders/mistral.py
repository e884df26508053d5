"""Mistral: LLaMA with a sliding window on every layer."""

from rlx_studio.flow.decoder.specs import DecoderLayerSpec
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.pretrained import ModelFiles

DEFAULTS = {"sliding_window": 4096, "num_key_value_heads": 8}


def mistral(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, "MistralForCausalLM", defaults=DEFAULTS)
    read.config.require(attention_bias=False, mlp_bias=False)

    def layer(index: int) -> DecoderLayerSpec:
        return read.layer(index, read.attention(index, mask=read.window))

    return read.decoder("llama32", layer)
