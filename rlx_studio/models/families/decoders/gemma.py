"""Gemma 2 and 3: a norm on both sides of each branch, and windowed layers between full ones."""

import math
from dataclasses import replace
from typing import Any

from rlx_studio.flow.decoder.specs import SANDWICH_NORMS, DecoderLayerSpec, RopeSpec
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.decoders.rope_config import read_rope
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.config import ACTIVATIONS

# The published multimodal configs list only what differs from these.
DEFAULTS = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
GEMMA2 = {"vocab_size": 256_000, "attn_logit_softcapping": 50, "final_logit_softcapping": 30}
GEMMA3 = {"vocab_size": 262_208, "rope_theta": 1_000_000, "rope_local_base_freq": 10_000}


def gemma2(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, "Gemma2ForCausalLM", defaults=DEFAULTS | GEMMA2, plus_one=True)
    read.config.ignore("sliding_window_size")  # The first releases repeat the window here.
    softcap = read.config.optional_number("attn_logit_softcapping")
    return _gemma(read, 2, read.rope, read.rope, attn_logit_softcap=softcap)


def gemma3(source: ModelFiles) -> Decoder:
    classes = ("Gemma3ForCausalLM", "Gemma3ForConditionalGeneration")
    read = ConfigReader(source, *classes, defaults=DEFAULTS | GEMMA3, plus_one=True)
    config, head_dim = read.config, read.head_dim
    config.require(attn_logit_softcapping=None)
    by_type = config.section("rope_parameters")
    full, local = by_type.section("full_attention"), by_type.section("sliding_attention")
    if config.values.get("rope_scaling"):
        scaling = config.section("rope_scaling").with_defaults(full.values)
        by_type.ignore(*(f"full_attention.{key}" for key in full.values))
        full = scaling
    full_rope = read_rope(config, head_dim, full)
    local_rope = read_rope(config, head_dim, local, base_key="rope_local_base_freq")
    period = config.size(config.spelling("sliding_window_pattern", "_sliding_window_pattern"), 6)
    return _gemma(read, period, full_rope, replace(local_rope, name="local_rope"), qk_norm=True)


def _gemma(
    read: ConfigReader, period: int, full: RopeSpec, local: RopeSpec, **fields: Any
) -> Decoder:
    """`fields` are those of each layer's attention."""
    config = read.config
    config.require(use_bidirectional_attention=False)
    config.ignore("hidden_act")  # Left over from Gemma 1, and overridden by the next.
    read.activation = config.choice("hidden_activation", ACTIVATIONS, "gelu_pytorch_tanh")
    bias, scale = config.flag("attention_bias"), config.number("query_pre_attn_scalar") ** -0.5
    windowed = read.layers_of_type("sliding_attention", lambda index: (index + 1) % period != 0)
    window = read.window

    def layer(index: int) -> DecoderLayerSpec:
        attention = read.attention(index, rope=full, bias=bias, score_scale=scale, **fields)
        if windowed[index]:
            attention = replace(attention, rope=local, mask=window)
        return read.layer(index, attention, norms=SANDWICH_NORMS, output_bias=bias)

    return read.decoder(
        "gemma",
        layer,
        embedding_scale=math.sqrt(config.size("hidden_size")),
        final_logit_softcap=config.optional_number("final_logit_softcapping"),
    )
