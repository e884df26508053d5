"""Every rule, in order of priority: the more specific class gets a node first."""

from rlx_studio.compiler.fusion.rules import activation, attention, gemm, layout, norm, rope_cache

RULES = (
    attention.flash_decode,
    attention.flash_prefill,
    attention.softmax,
    norm.layer_norm,
    norm.norm_weight,
    rope_cache.rope,
    layout.last_layer_rows,
    layout.strided_read,
    norm.add_norm,
    norm.embed_norm,
    gemm.gemm_bias,
    gemm.mat_mul_bias_gelu,
    gemm.merged_gate_up,
    gemm.merged_qkv,
    activation.glu_act_mul,
    activation.gemv_gate_up_glu,
    gemm.mat_mul_residual,
    rope_cache.rope_kv_append,
    rope_cache.rope_qk_one_launch,
    layout.row_write,
    activation.elementwise_chains,
)
