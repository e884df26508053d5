"""Every class and profile key changes what runs, and says what it did."""

from dataclasses import replace
from functools import cache

import pytest

from rlx_studio import Session
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.program import BufferKind
from rlx_studio.ir.target import Target
from rlx_studio.models.open import open_model
from support.graphs import profile, reasons, statuses


@cache
def graph(sample, phase):
    model = open_model(sample)
    return model.graph(model.workload(phase))


def compiled(using, sample="tiny-llama", phase="decode", target=None):
    return compile_graph(graph(sample, phase), using, phase, target or Target(f16=True))


def code(compilation):
    return [source.text for source in find_backend("wgpu").render(compilation.program)]


BERT, PREFILL = {"sample": "minilm-l6", "phase": "prefill"}, {"phase": "prefill"}
WHERE_IT_FIRES = {
    "gemm_bias": ((), BERT),
    "mat_mul_bias_gelu": ((), BERT),
    "mat_mul_residual": ((), BERT),
    "layer_norm": ((), BERT),
    "flash_prefill": ((), PREFILL),
    "last_layer_rows": ((), PREFILL),
    "strided_read": ((), PREFILL),
    "softmax": (("flash_decode",), {}),
    "elementwise_chains": (("norm_weight",), {}),
} | dict.fromkeys(
    [
        *("norm_weight", "add_norm", "embed_norm", "merged_qkv", "merged_gate_up", "glu_act_mul"),
        *("gemv_gate_up_glu", "rope", "rope_qk_one_launch", "rope_kv_append", "row_write"),
        "flash_decode",
    ],
    ((), {}),
)


@pytest.mark.parametrize("policy", ["direct", "fusable"])
@pytest.mark.parametrize("class_id", WHERE_IT_FIRES)
def test_a_class_is_a_real_switch_on_a_whole_model(class_id, policy):
    others, where = WHERE_IT_FIRES.get(class_id, ((), {}))
    on = compiled(profile(*others, fusion__policy=policy), **where)
    off = compiled(profile(*others, class_id, fusion__policy=policy), **where)
    assert "fired" in statuses(on, class_id)
    assert set(statuses(off, class_id)) == {"off"}
    assert any(class_id in launch.classes for launch in on.program.launches)
    assert not any(class_id in launch.classes for launch in off.program.launches)
    assert code(on) != code(off)


def test_a_decode_layer_is_seven_launches():
    launches = compiled(profile()).program.launches
    assert [x.name for x in launches if x.scope.startswith("layer1")] == [
        "mlp_residual+input_norm",
        "q_proj|k_proj|v_proj+q_rope+k_rope+k_cache+v_cache",
        "attention",
        "o_proj",
        "attn_residual+post_norm",
        "gate_proj|up_proj+act+glu",
        "down_proj",
    ]


def test_norms_inside_their_readers_leave_five_launches_a_layer():
    launches = compiled(profile().with_class("gemv_norm_epilogue", True)).program.launches
    assert [x.name for x in launches if x.scope.startswith("layer1")] == [
        "q_proj|k_proj|v_proj+q_rope+k_rope+k_cache+v_cache",
        "attention",
        "o_proj+attn_residual",
        "gate_proj|up_proj+act+glu",
        "down_proj+mlp_residual",
    ]


def test_freed_nodes_may_join_another_merge():
    assert set(reasons(compiled(profile()), "mat_mul_residual")) == {"taken by add_norm"}
    assert set(statuses(compiled(profile("add_norm")), "mat_mul_residual")) == {"fired"}


@pytest.mark.parametrize(
    ("specific", "general"),
    [("glu_act_mul", "elementwise_chains"), ("rope_kv_append", "row_write")],
)
def test_no_general_class_makes_the_merge_of_one_that_is_off(specific, general):
    compilation = compiled(profile(specific))
    assert f"this merge belongs to {specific}, which is not on" in reasons(compilation, general)


def test_a_class_is_blocked_by_the_one_that_it_needs():
    compilation = compiled(profile("norm_weight"))
    assert statuses(compilation, "add_norm") == ["blocked"] * 8
    assert set(reasons(compilation, "add_norm")) == {"needs norm_weight"}


def test_one_site_can_be_switched_alone():
    using = profile().with_class("add_norm", False, site="layer2/post_norm")
    decisions = [x for x in compiled(using).decisions if x.class_id == "add_norm"]
    assert [x.site for x in decisions if x.status != "fired"] == ["layer2/post_norm"]


def test_skip_leaves_only_the_scheduling_classes():
    compilation = compiled(profile(fusion__skip=True))
    assert {x.class_id for x in compilation.decisions if x.status == "fired"} == {"cuda_graphs"}
    assert {name for launch in compilation.program.launches for name in launch.classes} <= {
        "cuda_graphs"
    }


def test_the_policy_changes_the_mir_and_not_the_kernels():
    direct, fusable = (compiled(profile(fusion__policy=x)) for x in ("direct", "fusable"))
    assert "rms_norm" in {node.op.label for node in direct.mir.nodes}
    assert "rms_norm" not in {node.op.label for node in fusable.mir.nodes}
    assert code(direct) == code(fusable)


@pytest.mark.parametrize(
    ("key", "value", "class_id"),
    [
        ("fusion.target", "tpu", "add_norm"),
        ("fusion.target", "cuda", "gemv_gate_up_glu"),
        ("fusion.target", "cpu", "elementwise_chains"),
        ("backend.cpu.unfuse_regions", True, "elementwise_chains"),
        ("backend.metal.unfuse_regions", True, "elementwise_chains"),
    ],
)
def test_a_setting_that_turns_a_class_off_is_named(key, value, class_id):
    start = profile(*WHERE_IT_FIRES.get(class_id, ((),))[0])
    compilation = compiled(start.with_setting(key, value))
    assert all(key in reason for reason in reasons(compilation, class_id))
    assert code(compilation) != code(compiled(start))


def test_metal_s_skip_applies_only_to_metal():
    using, skipped = profile(backend__metal__skip_fusion=True), compiled(profile(fusion__skip=True))
    assert code(compiled(using)) == code(compiled(profile()))
    assert code(compiled(using, target=replace(Target(), metal=True))) == code(skipped)
    assert code(compiled(using.with_setting("fusion.target", "metal"))) == code(skipped)


@pytest.mark.parametrize(
    ("key", "value", "kind"),
    [
        ("precision.compute", "f16", BufferKind.WEIGHT),
        ("precision.compute", "bf16", BufferKind.WEIGHT),
        ("precision.mixed", "auto", BufferKind.TEMPORARY),
    ],
)
def test_precision_halves_the_bytes(key, value, kind):
    full, half = compiled(profile()), compiled(profile().with_setting(key, value))
    assert half.program.nbytes(kind) == pytest.approx(full.program.nbytes(kind) / 2, rel=0.02)


def test_only_a_verbose_compile_keeps_a_log():
    assert compiled(profile()).log == ()
    assert any("30 launches" in line for line in compiled(profile(passes__verbose=True)).log)


def test_mixed_precision_keeps_the_spans_of_a_split_attention_in_f32():
    model = open_model("tiny-llama")
    hir, using = model.graph(model.workload(past=300)), profile(precision__mixed="auto")
    program = compile_graph(hir, using, "decode", Target(f16=True)).program
    split = next(x for x in program.launches if "split_attention" in x.name)
    assert split.kernel.bindings[-1].type.format == "f32"


def test_a_chain_does_not_put_back_together_an_op_that_is_off():
    session = Session("exemplar:RouterTopk", backend="numpy", isolate=False)
    compilation = session.compile(session.profile.with_class("softmax", False))
    assert reasons(compilation, "router_topk") == ["this merge belongs to softmax, which is not on"]
