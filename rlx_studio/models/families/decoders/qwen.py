"""Qwen2 and 2.5, with biases on q, k and v; Qwen3, with norms on q and k; and their mixtures."""

from collections.abc import Callable
from dataclasses import replace

from rlx_studio.flow.decoder.specs import DecoderLayerSpec, FfnSpec, MixtureSpec
from rlx_studio.flow.specs import MaskKind
from rlx_studio.models.families.decoders import router_config
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.pretrained import ModelFiles

DEFAULTS = {"sliding_window": 4096, "max_window_layers": 28, "num_key_value_heads": 32}


def qwen2(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, "Qwen2ForCausalLM", defaults=DEFAULTS)
    read.config.require(use_mrope=False, attention_bias=True)
    masks = _masks(read, lambda index, split: index >= split)

    def layer(index: int) -> DecoderLayerSpec:
        return read.layer(index, read.attention(index, mask=masks[index], bias=True))

    return read.decoder("qwen3", layer)


def qwen2_moe(source: ModelFiles) -> Decoder:
    read = ConfigReader(
        source, "Qwen2MoeForCausalLM", defaults={**DEFAULTS, "num_key_value_heads": 16}
    )
    masks = _masks(read, lambda index, split: index % 2 == 0 and index < split)
    bias = read.config.flag("qkv_bias", True)
    shared = read.config.size("shared_expert_intermediate_size")

    def layer(index: int) -> DecoderLayerSpec:
        if isinstance(ffn := _sparse_ffn(read, index), MixtureSpec):
            gate = f"{read.prefix(index)}.mlp.shared_expert_gate.weight"
            expert = read.ffn(index, "mlp.shared_expert", shared)
            ffn = replace(ffn, shared=expert, shared_gate_key=gate)
        return read.layer(index, read.attention(index, mask=masks[index], bias=bias), ffn)

    return read.decoder("qwen3", layer)


def qwen3(source: ModelFiles) -> Decoder:
    read = ConfigReader(source, "Qwen3ForCausalLM", defaults={**DEFAULTS, "head_dim": 128})
    return _qwen3(read, _masks(read, lambda index, split: index >= split), read.ffn)


def qwen3_moe(source: ModelFiles) -> Decoder:
    read = ConfigReader(
        source, "Qwen3MoeForCausalLM", defaults={**DEFAULTS, "num_key_value_heads": 4}
    )
    read.config.require(qkv_bias=False, use_qk_norm=True, shared_expert_intermediate_size=0)
    return _qwen3(read, _masks(read, lambda *_: True), lambda index: _sparse_ffn(read, index))


def _qwen3(read: ConfigReader, masks: list[MaskKind], ffn: Callable[[int], FfnSpec]) -> Decoder:
    bias = read.config.flag("attention_bias")

    def layer(index: int) -> DecoderLayerSpec:
        attention = read.attention(index, mask=masks[index], bias=bias, qk_norm=True)
        return read.layer(index, attention, ffn(index), output_bias=bias)

    return read.decoder("qwen3", layer)


def _masks(read: ConfigReader, is_windowed: Callable[[int, int], bool]) -> list[MaskKind]:
    """Each layer's mask. `is_windowed` is given its index and `max_window_layers`."""
    config = read.config
    config.ignore("sliding_window")
    used, split = config.flag("use_sliding_window"), config.count("max_window_layers")
    windowed = read.layers_of_type("sliding_attention", lambda i: used and is_windowed(i, split))
    if any(windowed) and not used:
        raise config.refusal("use_sliding_window", "layer_types has layers with a sliding window")
    return [read.window if sliding else MaskKind.CAUSAL for sliding in windowed]


def _sparse_ffn(read: ConfigReader, index: int) -> FfnSpec:
    config = read.config
    count_key = config.spelling("num_experts", "num_local_experts")
    mixture = router_config.mixture(read, index, router_config.router(read, index, count_key))
    config.ignore("intermediate_size")
    between = (index + 1) % config.size("decoder_sparse_step", 1)
    return read.ffn(index) if index in config.items("mlp_only_layers", int) or between else mixture
