"""Writes a Hugging Face checkpoint as a GGUF file, by the conventions of llama.cpp's converter.

Tensor names come from the `gguf` package's own table, and keys from its writer.
"""

import json
import re

import gguf
import ml_dtypes  # noqa: F401  Lets NumPy read BF16 checkpoints.
import numpy as np
from safetensors.numpy import load_file

ARCHITECTURES = {
    "llama": "LLAMA",
    "mistral": "LLAMA",
    "mixtral": "LLAMA",
    "granite": "GRANITE",
    "phi3": "PHI3",
    "qwen2": "QWEN2",
    "qwen3": "QWEN3",
    "qwen2_moe": "QWEN2MOE",
    "qwen3_moe": "QWEN3MOE",
    "qwen3_5_text": "QWEN35",
    "gemma2": "GEMMA2",
    "gemma3_text": "GEMMA3",
    "deepseek_v2": "DEEPSEEK2",
    "deepseek_v3": "DEEPSEEK2",
    "gpt2": "GPT2",
}

COPIED = {
    "block_count": ["num_hidden_layers", "n_layer"],
    "context_length": ["max_position_embeddings", "n_positions"],
    "embedding_length": ["hidden_size", "n_embd"],
    "feed_forward_length": ["intermediate_size", "n_inner"],
    "head_count": ["num_attention_heads", "n_head"],
    "head_count_kv": ["num_key_value_heads"],
    "key_length": ["head_dim"],
    "value_length": ["head_dim"],
    "layer_norm_rms_eps": ["rms_norm_eps"],
    "layer_norm_eps": ["layer_norm_epsilon"],
    "sliding_window": ["sliding_window"],
    "sliding_window_pattern": ["sliding_window_pattern"],
    "attn_logit_softcapping": ["attn_logit_softcapping"],
    "final_logit_softcapping": ["final_logit_softcapping"],
    "expert_count": ["num_experts", "num_local_experts", "n_routed_experts"],
    "expert_used_count": ["num_experts_per_tok"],
    "expert_feed_forward_length": ["moe_intermediate_size"],
    "expert_shared_feed_forward_length": ["shared_expert_intermediate_size"],
    "expert_shared_count": ["n_shared_experts"],
    "expert_group_count": ["n_group"],
    "expert_group_used_count": ["topk_group"],
    "expert_weights_scale": ["routed_scaling_factor"],
    "leading_dense_block_count": ["first_k_dense_replace"],
    "embedding_scale": ["embedding_multiplier"],
    "residual_scale": ["residual_multiplier"],
    "attention_scale": ["attention_multiplier"],
    "logit_scale": ["logits_scaling"],
    "q_lora_rank": ["q_lora_rank"],
    "kv_lora_rank": ["kv_lora_rank"],
    "ssm_conv_kernel": ["linear_conv_kernel_dim"],
    "ssm_state_size": ["linear_key_head_dim"],
    "ssm_group_count": ["linear_num_key_heads"],
    "ssm_time_step_rank": ["linear_num_value_heads"],
}


class Conversion:
    """`fields` holds an argument for each of the writer's `add_` methods."""

    def __init__(self, folder):
        self.config = config = json.loads((folder / "config.json").read_text())
        self.architecture = gguf.MODEL_ARCH[ARCHITECTURES[config["model_type"]]]
        self.fields = {f: config[k] for f, keys in COPIED.items() for k in keys if config.get(k)}
        self.raw = {}
        """Metadata under keys of a test's choosing."""
        self.tensors = {}
        self.source = {
            name: values.astype(np.float32)
            for file in folder.glob("*.safetensors")
            for name, values in load_file(file).items()
        }
        self.fields["tokenizer_model"] = "none"
        self.fields["vocab_size"] = config["vocab_size"]
        if self.architecture.name != "GPT2":
            self._rope()
        self._stack_experts()
        getattr(self, f"_{self.architecture.name.lower()}", lambda: None)()
        names = gguf.get_tensor_name_map(self.architecture, self.fields["block_count"])
        for name, values in self.source.items():
            self.tensors[names.get_name(name, (".weight", ".bias"))] = values

    def write(self, file, storage="F32", **options):
        """Matrices go into `storage` if their rows are whole blocks."""
        writer = gguf.GGUFWriter(file, gguf.MODEL_ARCH_NAMES[self.architecture], **options)
        for field, value in self.fields.items():
            getattr(writer, f"add_{field}")(value)
        for key, value in self.raw.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for name, values in self.tensors.items():
            kind = gguf.GGMLQuantizationType[storage]
            if values.ndim == 1 or values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
                kind = gguf.GGMLQuantizationType.F32
            stored = gguf.quantize(np.ascontiguousarray(values, np.float32), kind)
            writer.add_tensor(name, stored, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return file

    def _change(self, pattern, change):
        for name in filter(re.compile(pattern).search, list(self.source)):
            self.source[name] = change(self.source[name])

    def _rope(self):
        config, fields = self.config, self.fields
        rope = config.get("rope_parameters") or config | (config.get("rope_scaling") or {})
        if "sliding_attention" in rope:
            fields["rope_freq_base_swa"] = rope["sliding_attention"]["rope_theta"]
            rope = rope["full_attention"]
        fields["rope_freq_base"] = rope["rope_theta"]
        self.head_dim = config.get("head_dim") or config["hidden_size"] // fields["head_count"]
        width = int(self.head_dim * rope.get("partial_rotary_factor", 1))
        fields["rope_dimension_count"] = width
        kind = rope.get("rope_type", "default")
        if kind in ("linear", "yarn"):
            fields["rope_scaling_type"] = gguf.RopeScalingType(kind)
            fields["rope_scaling_factor"] = rope["factor"]
        if kind in ("yarn", "longrope"):
            fields["rope_scaling_orig_ctx_len"] = rope["original_max_position_embeddings"]
        if "mscale_all_dim" in rope:
            fields["rope_scaling_yarn_log_mul"] = 0.1 * rope["mscale_all_dim"]
        if kind == "longrope":
            original = rope["original_max_position_embeddings"]
            stretch = np.log(fields["context_length"] / original) / np.log(original)
            fields["rope_scaling_attn_factors"] = float(np.sqrt(1 + stretch))
            for length in ("long", "short"):
                self.tensors[f"rope_factors_{length}.weight"] = np.array(rope[f"{length}_factor"])
        if kind == "llama3":
            turns = rope["original_max_position_embeddings"] / (2 * np.pi)
            turns *= rope["rope_theta"] ** -(np.arange(0, width, 2) / width)
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            smooth = np.clip((turns - low) / (high - low), 0, 1)
            self.tensors["rope_freqs.weight"] = 1 / ((1 - smooth) / rope["factor"] + smooth)

    def _stack_experts(self):
        for first in [name for name in self.source if ".experts.0." in name]:
            pattern = first.replace(".experts.0.", ".experts.{}.")
            experts = [
                self.source.pop(pattern.format(x)) for x in range(self.fields["expert_count"])
            ]
            self.source[first.replace(".experts.0.", ".experts.")] = np.stack(experts)

    def _rename(self, old, new):
        self.source = {name.replace(old, new): values for name, values in self.source.items()}

    def _llama(self):
        def paired(x):
            return (
                x.reshape(-1, 2, self.head_dim // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
            )

        self._change(r"\.[qk]_proj\.", paired)

    _granite = _llama

    def _gemma2(self):
        """GGUF has no key for the query's scale, so the tiny cases' odd one goes into a weight."""
        self._change(r"norm\.weight", lambda gain: gain + 1)
        scale = np.sqrt(self.head_dim / self.config["query_pre_attn_scalar"])
        has_norm = any("q_norm" in name for name in self.source)
        self._change("q_norm" if has_norm else "q_proj", lambda x: x * scale)

    _gemma3 = _gemma2

    def _gpt2(self):
        self.source = {k: x for k, x in self.source.items() if not k.endswith(".attn.bias")}
        self.fields.setdefault("feed_forward_length", 4 * self.config["n_embd"])
        self._change(r"\.c_\w+\.weight", np.transpose)

    def _deepseek2(self):
        config, fields = self.config, self.fields
        plain, rotary = config["qk_nope_head_dim"], config["qk_rope_head_dim"]
        fields |= {
            "head_count_kv": 1,
            "key_length": config["kv_lora_rank"] + rotary,
            "value_length": config["kv_lora_rank"],
            "key_length_mla": plain + rotary,
            "value_length_mla": config["v_head_dim"],
            "rope_dimension_count": rotary,
            "expert_weights_norm": config["norm_topk_prob"],
        }
        if config["model_type"] == "deepseek_v3":
            fields["expert_gating_func"] = gguf.ExpertGatingFuncType.SIGMOID
        self._rename("e_score_correction_bias", "e_score_correction.bias")
        for name in [name for name in self.source if "kv_b_proj" in name]:
            heads = self.source.pop(name).reshape(fields["head_count"], -1, config["kv_lora_rank"])
            self.source[name.replace("kv_b", "k_b")] = heads[:, :plain].swapaxes(1, 2)
            self.source[name.replace("kv_b", "v_b")] = heads[:, plain:]

    def _qwen35(self):
        config = self.config
        key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
        keys = 2 * key_heads * config["linear_key_head_dim"]
        self.fields |= {
            "ssm_inner_size": heads * config["linear_value_head_dim"],
            "full_attention_interval": config["layer_types"].index("full_attention") + 1,
            "rope_dimension_sections": [1, 1, 0, 0],
        }

        def tiled(x):
            grouped = x.reshape(key_heads, heads // key_heads, -1, *x.shape[1:])
            return grouped.swapaxes(0, 1).reshape(x.shape)

        self._change(r"(?<!linear_attn\.)norm\.weight", lambda gain: gain + 1)
        self._change("A_log", lambda x: -np.exp(x))
        self._change("conv1d", np.squeeze)
        self._change("in_proj_qkv|conv1d", lambda x: np.concatenate([x[:keys], tiled(x[keys:])]))
        self._change(r"in_proj_[zab]\.|A_log|dt_bias", tiled)
        self._change("out_proj", lambda x: tiled(x.T).T)
        self._rename("dt_bias", "dt_proj.bias")
