"""Mistral: LLaMA with a sliding window on every layer."""

from rlx_studio.flow.decoder.specs import DecoderLayerSpec
from rlx_studio.models.decoder import Decoder
from rlx_studio.models.families.decoders.reader import Reader
from rlx_studio.models.pretrained import Source

DEFAULTS = {"sliding_window": 4096, "num_key_value_heads": 8}


def mistral(source: Source) -> Decoder:
    read = Reader(source, "MistralForCausalLM", defaults=DEFAULTS)
    read.config.require(attention_bias=False, mlp_bias=False)

    def layer(index: int) -> DecoderLayerSpec:
        return read.layer(index, read.attention(index, mask=read.window))

    return read.decoder("llama32", layer)
