"""Each class fires on the families that it is meant for, under the settings that it needs."""

from functools import cache

import pytest

from rlx_studio import Session
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.target import Target
from rlx_studio.profile.registry import CLASSES, fires_on
from support.graphs import profile, statuses
from support.oracle import Case

PLAIN = "llama mistral qwen2"
GEMMA = "gemma2 gemma3_text"
HEAD_NORMS = "qwen3 qwen3_moe qwen3_5_text gemma3_text"
LATENT, DELTA = "deepseek_v2 deepseek_v3", "qwen3_5_text"
EXPERTS = f"qwen3_moe {LATENT}"
GROUPED = f"{PLAIN} gemma2 {HEAD_NORMS}"
ALL = f"{GROUPED} deepseek_v2"
DENSE = ALL.replace("qwen3_moe ", "")

DECODE, PREFILL, BOTH = ("decode",), ("prefill",), ("decode", "prefill")
INT8 = {"storage__activations": "int8"}

# class: (families, phases, the classes that must be off, other settings)
WHERE = {
    "norm_weight": (ALL, BOTH),
    "add_norm": (ALL, BOTH),
    "norm_then_add": (GEMMA, BOTH),
    "norm_weight_offset": (f"{GEMMA} {DELTA}", BOTH),
    "norm_quant": (ALL, BOTH, (), INT8),
    "add_norm_quant": (ALL, BOTH, (), INT8),
    "dual_norm": (f"{HEAD_NORMS} deepseek_v3", BOTH, ("qk_norm_rope",)),
    "gated_norm": (DELTA, BOTH),
    "embed_norm": (ALL, BOTH),
    "embed_scale": (GEMMA, BOTH),
    "gemv_norm_epilogue": (ALL, DECODE),
    "prefill_norm_epilogues": (ALL, PREFILL),
    "compensated_residual": (ALL, BOTH),
    "qk_norm_rope": (HEAD_NORMS, BOTH),
    "qk_norm_rope_kv_append": (HEAD_NORMS, BOTH),
    "rope_kv_append": (f"{PLAIN} gemma2 {LATENT}", BOTH),
    "rope_qk_one_launch": (ALL, BOTH),
    "qk_norm_rope_gate_split": (DELTA, BOTH, ("last_layer_rows",)),
    "qkv_head_epilogue": (GROUPED, DECODE),
    "horizontal_norm_rope_insert": (HEAD_NORMS, BOTH),
    "kv_cache_quant": (ALL, BOTH),
    "hadamard_rotation": ("smollm2-135m", BOTH),
    "cross_layer_launch": (GROUPED, BOTH, ("row_write",)),
    "host_resident_kv": (ALL, DECODE),
    "mla": (LATENT, PREFILL),
    "mla_prologue": (LATENT, DECODE),
    "flash_decode": (ALL, DECODE),
    "flash_prefill": (ALL, PREFILL),
    "attention_variants_inline": (f"mistral {GEMMA}", BOTH),
    "softcap": ("gemma2", BOTH),
    "attn_output_quant": (f"{PLAIN} {GEMMA} qwen3 qwen3_moe", BOTH, (), INT8),
    "attn_output_gate": (DELTA, BOTH),
    "attn_gqa_row_packing": (ALL, DECODE),
    "attn_lse_merge": (ALL, ("long decode",)),
    "mla_unabsorb_in_fold": (LATENT, DECODE),
    "glu_act_mul": (ALL, BOTH),
    "glu_act_mul_quant": (DENSE, BOTH, (), INT8),
    "gemv_gate_up_glu": (DENSE, BOTH),
    "elementwise_chains": (ALL, BOTH, ("norm_weight",)),
    "elementwise_regions": (ALL, BOTH, ("rope",)),
    "masked_expert_activation": (EXPERTS, PREFILL),
    "gemm_bias": ("qwen2 gpt2", BOTH),
    "gemm_scale": (ALL, BOTH, ("flash_decode", "flash_prefill")),
    "merged_qkv": (ALL, BOTH),
    "merged_gate_up": (DENSE, BOTH),
    "gemm_dequant_inkernel": ("llama_gguf_q8_0", BOTH),
    "router_topk": (EXPERTS, BOTH),
    "grouped_topk": ("deepseek_v3", BOTH),
    "router_shared_gate_merge": ("qwen2_moe", BOTH),
    "moe_token_sort": (EXPERTS, PREFILL),
    "moe_direct_pairs": ("qwen3-30b-a3b", ("small batch",)),
    "moe_gate_up_act": (EXPERTS, BOTH),
    "moe_gather_in_operand": (EXPERTS, PREFILL),
    "moe_down_combine": (EXPERTS, DECODE),
    "moe_deferred_finalize": (EXPERTS, BOTH, ("moe_down_combine",)),
    "shared_expert_fusion": (f"{LATENT} qwen2_moe", DECODE),
    "gdn_step": (DELTA, BOTH),
    "gdn_input_epilogue": (DELTA, DECODE),
    "gdn_decode_whole": (DELTA, DECODE),
    "gdn_post_conv_prep": (DELTA, PREFILL),
    "conv_bias_silu": (DELTA, BOTH),
    "conv_parts": (DELTA, BOTH),
    "conv_silu_l2norm": (DELTA, BOTH),
    "gdn_gate_projections": (DELTA, DECODE),
    "gdn_gating": (DELTA, BOTH),
    "gemv_quant": ("deepseek-v2-lite", DECODE, (), INT8),
    "gdn_output_quant": (DELTA, BOTH, (), INT8),
    "fused_sampling": (ALL, BOTH, (), {"sampling__on_device": True}),
    "sampling": (ALL, DECODE, (), {"sampling__temperature": 0.7, "sampling__top_p": 0.9}),
    "last_layer_rows": (ALL, PREFILL),
    "strided_read": (f"{LATENT} {DELTA}", BOTH),
    "row_write": (ALL, BOTH),
    "join_in_place": (LATENT, DECODE),
    "strided_values": (LATENT, DECODE),
    "cuda_graphs": (ALL, BOTH),
    "elementwise_quant": (DENSE, BOTH, ("glu_act_mul",), INT8),
    "mat_mul_bias_gelu": ("bert onnx_bert gpt2", PREFILL),
    "mat_mul_residual": ("bert onnx_bert gpt2", PREFILL),
    "conv_batch_norm": ("resnet onnx_convnet", ("image",)),
    "conv_batch_norm_relu": ("resnet onnx_convnet", ("image",)),
    "add_relu": ("resnet", ("image",)),
    "softmax": ("onnx_mlp", ("image",)),
    "layer_norm": ("bert onnx_bert", PREFILL),
    "gelu_approx": (GEMMA, BOTH),
    "mul_add": ("dinov2", ("image",), ("gemm_scale",)),
    "rope": (ALL, BOTH),
    "mat_mul_rope": (f"{PLAIN} gemma2", BOTH),
}
WORKLOADS = {
    "decode": {"phase": "decode", "past": 9},
    "long decode": {"phase": "decode", "past": 700},
    "small batch": {"phase": "decode", "batch": 2},
    "prefill": {"phase": "prefill", "seq": 9},
    "image": {},
}


@cache
def opened(family, workload):
    model = family if "-" in family else Case(family).model
    return Session(model, backend="numpy", isolate=False, **WORKLOADS[workload])


def test_the_table_leaves_out_no_upstream_class_that_fires_on_a_bundled_model():
    used = {x.id for x in CLASSES if fires_on(x.id) and x.origin != "studio"}
    assert used <= set(WHERE)


@pytest.mark.parametrize("class_id", WHERE)
@pytest.mark.slow
def test_it_fires(class_id):
    families, workloads, off, settings = (*WHERE[class_id], *((), {})[len(WHERE[class_id]) - 2 :])
    using, missed = profile(*off, **settings).with_class_and_needs(class_id), {}
    for family in families.split():
        for workload in workloads:
            session = opened(family, workload)
            hir = session._context(session.workload).graph(using)
            compilation = compile_graph(
                hir, using, session.workload.phase, Target(binding_bytes=1 << 32)
            )
            if "fired" not in statuses(compilation, class_id):
                missed[family, workload] = {
                    x.reason for x in compilation.decisions if x.class_id == class_id
                }
    assert not missed
