"""Qwen3.5: gated delta nets, with gated attention on every few layers."""

from rlx_studio.flow.decoder.specs import DecoderLayerSpec, DeltaNetSpec
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.decoders.rope_config import rope_section
from rlx_studio.models.families.pretrained import ModelFiles

CLASSES = ("Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration")
DEFAULTS = {
    "head_dim": 256,
    "num_key_value_heads": 4,
    "partial_rotary_factor": 0.25,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}


def qwen3_5(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, *CLASSES, defaults=DEFAULTS, plus_one=True, partial_rope=True)
    config = read.config
    config.require(attn_output_gate=True, output_gate_type="swish")
    config.ignore("mtp_num_hidden_layers", "mtp_use_dedicated_embeddings")  # A drafting head.
    rope_section(config).ignore("mrope_section", "mrope_interleaved")  # For text, all axes agree.
    bias, period = config.flag("attention_bias"), config.size("full_attention_interval", 4)
    linear = read.layers_of_type("linear_attention", lambda index: (index + 1) % period != 0)

    def layer(index: int) -> DecoderLayerSpec:
        attention = read.attention(index, bias=bias, qk_norm=True, output_gate=True)
        delta_net = _delta_net(read, index)
        if linear[index]:
            return read.layer(index, delta_net, output="linear_attn.out_proj")
        return read.layer(index, attention, output_bias=bias)

    return read.decoder("qwen35", layer)


def _delta_net(read: ConfigReader, index: int) -> DeltaNetSpec:
    config = read.config
    spec = DeltaNetSpec(
        prefix=f"{read.prefix(index)}.linear_attn",
        key_heads=config.size("linear_num_key_heads"),
        value_heads=config.size("linear_num_value_heads"),
        key_dim=config.size("linear_key_head_dim"),
        value_dim=config.size("linear_value_head_dim"),
        conv_taps=config.size("linear_conv_kernel_dim", least=2),
        eps=read.eps,
        activation=read.activation,
    )
    if spec.value_heads % spec.key_heads:
        reason = f"it must divide the {spec.value_heads} value heads"
        raise config.refusal("linear_num_key_heads", reason)
    return spec
