"""GGUF metadata, converted to the equivalent Hugging Face config.json."""

from collections.abc import Callable
from typing import Any

from gguf import ExpertGatingFuncType

from rlx_studio.limits import LAYERS
from rlx_studio.models.files.config import Config
from rlx_studio.models.readers.gguf.header import GgufHeader

Values = dict[str, Any]

_ORIGINAL = "rope.scaling.original_context_length"
_GATING = "expert_gating_func"


def hf_config(header: GgufHeader) -> Config:
    """Any key of the architecture's that is not translated here is refused."""
    metadata = header.metadata
    translate = metadata.choice("general.architecture", _ARCHITECTURES)
    prefix = f"{header.architecture}."
    own = {
        key.removeprefix(prefix): value
        for key, value in metadata.values.items()
        if key.startswith(prefix) and not _is_zero(value)
    }
    keys = Config(own, metadata.origin, prefix)
    keys.require(**{"attention.causal": True})
    keys.ignore("vocab_size", "tensor_data_layout", "rope.scaling.finetuned", _ORIGINAL)
    values = {
        "vocab_size": header.tensor("token_embd.weight").shape[0],
        "tie_word_embeddings": "output.weight" not in header.tensors,
        **translate(keys, header),
    }
    keys.refuse_unknown()
    return Config(values, f"{metadata.origin} (read as a config.json)")


def _is_zero(value: object) -> bool:
    """Files write zero for what their model lacks."""
    return value == 0 and value is not False


def _llama(keys: Config, header: GgufHeader) -> Values:
    """Mistral's and Mixtral's files say `llama` too."""
    values = _grouped_query(keys, header) | _window(keys)
    if "expert_count" in keys:
        return values | {
            "model_type": "mixtral",
            "num_local_experts": keys.size("expert_count"),
            "num_experts_per_tok": keys.size("expert_used_count"),
        }
    return values | {
        "model_type": "mistral" if "sliding_window" in values else "llama",
        "attention_bias": "blk.0.attn_q.bias" in header.tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in header.tensors,
    }


def _granite(keys: Config, header: GgufHeader) -> Values:
    values = _llama(keys, header)
    return values | {
        "model_type": "granite",
        "embedding_multiplier": keys.number("embedding_scale", 1),
        "residual_multiplier": keys.number("residual_scale", 1),
        "attention_multiplier": keys.number("attention.scale", values["head_dim"] ** -0.5),
        "logits_scaling": keys.number("logit_scale", 1),
    }


def _phi3(keys: Config, header: GgufHeader) -> Values:
    return _grouped_query(keys, header) | _window(keys) | {"model_type": "phi3"}


def _qwen2(keys: Config, header: GgufHeader) -> Values:
    return _grouped_query(keys, header) | {"model_type": "qwen2"}


def _qwen3(keys: Config, header: GgufHeader) -> Values:
    bias = "blk.0.attn_q.bias" in header.tensors
    return _grouped_query(keys, header) | {"model_type": "qwen3", "attention_bias": bias}


def _qwen2_moe(keys: Config, header: GgufHeader) -> Values:
    """The first files of this kind leave the experts' sizes to their tensors."""
    keys.ignore("expert_shared_feed_forward_length")
    return {
        **_qwen2(keys, header),
        **_experts(keys, header, normalised=False),
        "model_type": "qwen2_moe",
        "qkv_bias": "blk.0.attn_q.bias" in header.tensors,
        "shared_expert_intermediate_size": header.tensor("blk.0.ffn_up_shexp.weight").shape[0],
    }


def _qwen3_moe(keys: Config, header: GgufHeader) -> Values:
    experts = _experts(keys, header, normalised=True)
    return _qwen3(keys, header) | experts | {"model_type": "qwen3_moe"}


def _qwen35(keys: Config, header: GgufHeader) -> Values:
    keys.ignore("rope.dimension_sections")  # For text, every section has the same position.
    heads = keys.size("ssm.time_step_rank")
    return _qwen3(keys, header) | {
        "model_type": "qwen3_5_text",
        "full_attention_interval": keys.size("full_attention_interval", 4),
        "linear_conv_kernel_dim": keys.size("ssm.conv_kernel"),
        "linear_num_key_heads": keys.size("ssm.group_count"),
        "linear_num_value_heads": heads,
        "linear_key_head_dim": keys.size("ssm.state_size"),
        "linear_value_head_dim": keys.size("ssm.inner_size") / heads,
    }


def _gemma2(keys: Config, header: GgufHeader) -> Values:
    values = _gemma(keys, header, period=2, layers_of_27b=46)
    keys.require(**{"rope.freq_base_swa": values["rope_parameters"]["rope_theta"]})
    return values | {
        "model_type": "gemma2",
        "attn_logit_softcapping": keys.number("attn_logit_softcapping", 50),
        "final_logit_softcapping": keys.number("final_logit_softcapping", 30),
    }


def _gemma3(keys: Config, header: GgufHeader) -> Values:
    period = 6 if "attention.sliding_window" in keys else 1
    values = _gemma(keys, header, period, layers_of_27b=62)
    local = {"rope_theta": keys.number("rope.freq_base_swa", 10_000)}
    return values | {
        "model_type": "gemma3_text",
        "final_logit_softcapping": keys.optional_number("final_logit_softcapping"),
        "rope_parameters": {
            "full_attention": values["rope_parameters"],
            "sliding_attention": local,
        },
    }


def _gemma(keys: Config, header: GgufHeader, period: int, layers_of_27b: int) -> Values:
    """No key holds the scale of the scores. The 27B models, known by their depth, differ in it."""
    values = _grouped_query(keys, header) | _window(keys)
    depth, share = (
        values["num_hidden_layers"],
        values["hidden_size"] / values["num_attention_heads"],
    )
    pattern = "attention.sliding_window_pattern"
    if isinstance(keys.values.get(pattern), list):
        windowed = keys.items(pattern, bool)
    else:
        windowed = [(index + 1) % keys.size(pattern, period) > 0 for index in range(depth)]
    return values | {
        "query_pre_attn_scalar": share if depth == layers_of_27b else values["head_dim"],
        "layer_types": ["sliding_attention" if x else "full_attention" for x in windowed],
    }


def _deepseek2(keys: Config, header: GgufHeader) -> Values:
    """Newer files describe attention in its absorbed form, with the heads' own widths in `_mla`."""
    values = _decoder(keys, header)
    keys.ignore("attention.head_count_kv", "attention.key_length", "attention.value_length")
    suffix = "_mla" if "attention.key_length_mla" in keys else ""
    rotary, groups = keys.size("rope.dimension_count"), keys.size("expert_group_count", 1)
    if weight := keys.optional_number("rope.scaling.yarn_log_multiplier"):
        values["rope_parameters"] |= {"mscale": 10 * weight, "mscale_all_dim": 10 * weight}
    gating = keys.size(_GATING, ExpertGatingFuncType.SOFTMAX.value, most=2)
    if gating == ExpertGatingFuncType.SIGMOID:
        values["model_type"] = "deepseek_v3"
    else:
        method = "group_limited_greedy" if groups > 1 else "greedy"
        values |= {"model_type": "deepseek_v2", "topk_method": method}
    return values | {
        "q_lora_rank": keys.count("attention.q_lora_rank"),
        "kv_lora_rank": keys.size("attention.kv_lora_rank"),
        "qk_rope_head_dim": rotary,
        "qk_nope_head_dim": keys.size(f"attention.key_length{suffix}") - rotary,
        "v_head_dim": keys.size(f"attention.value_length{suffix}"),
        "first_k_dense_replace": keys.count("leading_dense_block_count"),
        "n_routed_experts": keys.size("expert_count"),
        "n_shared_experts": keys.count("expert_shared_count"),
        "num_experts_per_tok": keys.size("expert_used_count"),
        "moe_intermediate_size": keys.size("expert_feed_forward_length"),
        "n_group": groups,
        "topk_group": keys.size("expert_group_used_count", groups),
        "norm_topk_prob": keys.flag("expert_weights_norm"),
        "routed_scaling_factor": keys.number("expert_weights_scale", 1),
    }


def _gpt2(keys: Config, header: GgufHeader) -> Values:
    return {
        "model_type": "gpt2",
        "n_layer": keys.size("block_count", most=LAYERS.most),
        "n_positions": keys.size("context_length"),
        "n_embd": keys.size("embedding_length"),
        "n_inner": keys.size("feed_forward_length"),
        "n_head": keys.size("attention.head_count"),
        "layer_norm_epsilon": keys.number("attention.layer_norm_epsilon"),
    }


def _decoder(keys: Config, header: GgufHeader) -> Values:
    """The last blocks may be a multi-token prediction head, which Studio does not run."""
    blocks = keys.size("block_count", most=LAYERS.most)
    return {
        "num_hidden_layers": blocks - keys.count("nextn_predict_layers"),
        "hidden_size": keys.size("embedding_length"),
        "intermediate_size": keys.count("feed_forward_length") or None,
        "num_attention_heads": keys.size("attention.head_count"),
        "max_position_embeddings": keys.size("context_length"),
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": {
            "rope_theta": keys.number("rope.freq_base", 10_000),
            **(_rope_divisors(keys, header) or _rope_scaling(keys)),
        },
    }


def _grouped_query(keys: Config, header: GgufHeader) -> Values:
    values = _decoder(keys, header)
    heads = values["num_attention_heads"]
    head_dim = keys.size("attention.key_length", values["hidden_size"] // heads)
    keys.require(**{"attention.value_length": head_dim})
    rotary = keys.size("rope.dimension_count", head_dim, most=head_dim)
    # The factor is multiplied out and rounded down, so it aims half a value high.
    values["rope_parameters"]["partial_rotary_factor"] = min(1, (rotary + 0.5) / head_dim)
    kv_heads = keys.size("attention.head_count_kv", heads)
    return values | {"num_key_value_heads": kv_heads, "head_dim": head_dim}


def _window(keys: Config) -> Values:
    size = keys.count("attention.sliding_window")
    return {"sliding_window": size} if size else {}


def _experts(keys: Config, header: GgufHeader, normalised: bool) -> Values:
    keys.require(**{_GATING: ExpertGatingFuncType.SOFTMAX.value}, expert_weights_norm=normalised)
    keys.ignore("expert_feed_forward_length")
    return {
        "num_experts": keys.size("expert_count"),
        "num_experts_per_tok": keys.size("expert_used_count"),
        "moe_intermediate_size": header.tensor("blk.0.ffn_down_exps.weight").shape[-1],
        "norm_topk_prob": normalised,
    }


def _rope_scaling(keys: Config) -> Values:
    factor = keys.number("rope.scaling.factor", 1)
    kind = keys.choice("rope.scaling.type", {x: x for x in ("none", "linear", "yarn")}, "linear")
    if kind == "none" or factor == 1:
        return {}
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    return {
        "rope_type": kind,
        "factor": factor,
        "original_max_position_embeddings": keys.size(_ORIGINAL, keys.size("context_length")),
        "beta_fast": keys.number("rope.scaling.yarn_beta_fast", 32),
        "beta_slow": keys.number("rope.scaling.yarn_beta_slow", 1),
    }


def _rope_divisors(keys: Config, header: GgufHeader) -> Values:
    """Llama 3's scaling is stored as a divisor for each frequency: LongRoPE with one list."""
    names = ["rope_freqs.weight"] * 2
    if "rope_factors_long.weight" in header.tensors:
        names = ["rope_factors_short.weight", "rope_factors_long.weight"]
    elif names[0] not in header.tensors:
        return {}
    short, long = (header.tensor(name).load().tolist() for name in names)
    keys.choice("rope.scaling.type", dict.fromkeys(("none", "longrope")), "none")
    return {
        "rope_type": "longrope",
        "short_factor": short,
        "long_factor": long,
        "attention_factor": keys.number("rope.scaling.attn_factor", 1),
        "original_max_position_embeddings": keys.size(_ORIGINAL, keys.size("context_length")),
    }


_ARCHITECTURES: dict[str, Callable[[Config, GgufHeader], Values]] = {
    "llama": _llama,
    "granite": _granite,
    "phi3": _phi3,
    "qwen2": _qwen2,
    "qwen2moe": _qwen2_moe,
    "qwen3": _qwen3,
    "qwen3moe": _qwen3_moe,
    "qwen35": _qwen35,
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "deepseek2": _deepseek2,
    "gpt2": _gpt2,
}
