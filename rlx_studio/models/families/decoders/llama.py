"""LLaMA 1 to 3, and the models that share its layout."""

from dataclasses import replace

from rlx_studio.flow.decoder.specs import DecoderLayerSpec, GatedFfnSpec, SelfAttnPrefillSpec
from rlx_studio.models.config import ACTIVATIONS, MAX_LAYERS
from rlx_studio.models.decoder import Decoder, DecoderSpec
from rlx_studio.models.pretrained import Source
from rlx_studio.models.rope import rope_frequencies


def llama(source: Source) -> Decoder:
    config = source.config
    if any(name.lower() != "llamaforcausallm" for name in config.items("architectures", str)):
        raise config.refusal("architectures", "Studio runs LlamaForCausalLM")
    config.require(sliding_window=None, is_causal=True)

    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    kv_heads = config.size("num_key_value_heads", heads)
    if heads % kv_heads:
        raise config.refusal("num_key_value_heads", f"it must divide the {heads} attention heads")
    if "head_dim" not in config and hidden % (2 * heads):
        raise config.refusal("hidden_size", f"it must split into {heads} heads of even width")
    head_dim = config.size("head_dim", hidden // heads)
    if head_dim % 2:
        raise config.refusal("head_dim", "RoPE needs it to be even")
    eps, attention_bias = config.number("rms_norm_eps", 1e-6), config.flag("attention_bias")

    def layer(index: int) -> DecoderLayerSpec:
        prefix = f"model.layers.{index}"
        attention = SelfAttnPrefillSpec.hf_layer(prefix, heads, head_dim, kv_heads)
        return DecoderLayerSpec(
            prefix=prefix,
            attention=replace(attention, bias=attention_bias),
            output_bias=attention_bias,
            ffn=replace(
                GatedFfnSpec.hf_mlp(f"{prefix}.mlp", config.size("intermediate_size")),
                activation=config.choice("hidden_act", ACTIVATIONS, "silu"),
                bias=config.flag("mlp_bias"),
            ),
            eps=eps,
        )

    spec = DecoderSpec(
        presets="llama32",
        vocab_size=config.size("vocab_size"),
        hidden_size=hidden,
        rope_frequencies=rope_frequencies(config, head_dim),
        layers=tuple(map(layer, range(config.size("num_hidden_layers", most=MAX_LAYERS)))),
        eps=eps,
        tied_head=config.flag("tie_word_embeddings"),
    )
    return Decoder(source, spec)
