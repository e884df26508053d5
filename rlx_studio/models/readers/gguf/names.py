"""Tensor names: the mapping from the decoder recipe's keys to GGUF's."""

import re

_MODEL = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "wte": "token_embd",
    "wpe": "position_embd",
    "ln_f": "output_norm",
}

_LAYER = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in ("q", "k", "v", "qkv", "q_a", "q_b", "kv_b")},
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.q_a_layernorm": "attn_q_a_norm",
    "self_attn.kv_a_layernorm": "attn_kv_a_norm",
    "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    **{
        f"mlp.{owner}{part}_proj": f"ffn_{part}{suffix}"
        for part in ("gate", "up", "down")
        for owner, suffix in (
            ("", ""),
            ("experts.", "_exps"),
            ("shared_expert.", "_shexp"),
            ("shared_experts.", "_shexp"),
        )
    },
    "mlp.gate_up_proj": "ffn_up",
    "mlp.gate": "ffn_gate_inp",
    "mlp.gate.e_score_correction_bias": "exp_probs_b.bias",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "ln_1": "attn_norm",
    "ln_2": "ffn_norm",
    "attn.c_attn": "attn_qkv",
    "attn.c_proj": "attn_output",
    "mlp.c_fc": "ffn_up",
    "mlp.c_proj": "ffn_down",
}

_KEY = re.compile(
    r"(?:(?:model\.layers|h)\.(?P<layer>\d+)\.)?(?P<stem>.+?)(?P<end>\.weight|\.bias)?"
)
_WITH_POST_ATTENTION_NORM = ("gemma2", "gemma3", "qwen35")
"""The other architectures store Hugging Face's `post_attention_layernorm` as `ffn_norm`."""


def gguf_name(key: str, architecture: str) -> str:
    """A key that GGUF has no name for stays as it is."""
    match = _KEY.fullmatch(key)
    assert match, "it matches any name"
    layer, stem, end = match["layer"], match["stem"], match["end"] or ""
    if layer is None:
        return _MODEL.get(stem, stem) + end
    if stem == "post_attention_layernorm" and architecture not in _WITH_POST_ATTENTION_NORM:
        return f"blk.{layer}.ffn_norm{end}"
    return f"blk.{layer}.{_LAYER.get(stem, stem)}{end}"
