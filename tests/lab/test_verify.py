"""Faults are planted, and `verify` must name them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from rlx_studio import CompileProfile, ModelFlow, Session, Shape
from rlx_studio.compiler.fusion.rule import Move, Rule, covering
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.compiler.registry import active_registry
from rlx_studio.ir.pattern import op
from rlx_studio.ir.primitives import ExpertMatMul, Pointwise, TopK
from rlx_studio.lab.numerics.by_launch import launch_errors
from rlx_studio.lab.trial import Trial
from support.graphs import device
from support.oracle import CASES
from support.planting import planted


def plant(monkeypatch, anchor, wanted, into):
    """A wrong rewrite, under the name of a class that is on and has no site in these models."""
    pattern = op(anchor).where(lambda _, node: wanted(node), "")
    wrong = Rule("relu_sqr", Move.REWRITE, pattern, site=covering(into=lambda m: into(m.root)))
    rules = (*active_registry().rules, wrong)
    monkeypatch.setattr("rlx_studio.lab.context.compile_graph", partial(compile_graph, rules=rules))


def verified(case, backend="numpy", max_error=None, **options):
    session = Session(CASES / case, backend=backend, isolate=False, **options)
    return session.verify(max_error=max_error).result()


def test_a_sound_profile_passes_in_every_layer():
    result = verified("llama", "wgpu")
    assert (result.passed, result.cause, result.flips) == (True, None, ())
    assert list(result.layers) == ["layer0", "layer1"]
    assert all(0 < error < 1e-5 for error in (*result.layers.values(), result.outputs["logits"]))


def test_a_wrong_rule_is_named_with_its_first_wrong_kernel(monkeypatch):
    def right_in_the_first_layer(act):
        wrong = act.builder.nodes[act.id].scope.startswith("layer1")
        return act.operands[0].map("gelu" if wrong else "silu")

    plant(monkeypatch, Pointwise, lambda x: x.op.function == "silu", right_in_the_first_layer)
    result = verified("llama")
    assert not result.passed
    assert result.layers["layer0"] < 1e-5 < 1e-3 < result.layers["layer1"]
    assert (result.cause.classes, result.cause.settings) == (("relu_sqr",), ())
    assert result.cause.scope == "layer1/mlp" and "act" in result.cause.kernel


def test_a_wrong_shader_is_named_though_no_class_is_to_blame():
    with planted(r"var total0 = ", r"\g<0>1.01 * ", "gemv"):
        cause = verified("llama", "wgpu").cause
    assert (cause.classes, cause.settings) == ((), ())
    assert "proj" in cause.kernel and cause.scope.startswith("layer0")


def test_a_setting_is_named_when_the_bound_is_the_users():
    profile = CompileProfile().with_setting("precision.compute", "bf16")
    assert verified("llama", profile=profile).passed
    cause = verified("llama", profile=profile, max_error=1e-4).cause
    assert (cause.classes, cause.settings) == ((), ("precision.compute=bf16",))
    assert cause.kernel is not None


def test_a_near_tie_between_experts_is_told_from_rounding():
    profile = CompileProfile().with_setting("precision.compute", "bf16")
    result = verified("qwen3_moe", profile=profile, seq=128, batch=4)
    assert result.flips and all(0 < flip.margin < 0.05 for flip in result.flips)
    assert result.passed


def test_a_measurement_counts_a_flip_apart_from_its_error():
    """The second expert leads by too little for bf16, and its output is the opposite."""

    def mixture(emit, x):
        ones, rows = np.ones((1, 2, 8)), x * x
        chosen = rows.matmul(emit.synth_param("router", ones[0] * [[1], [1.001]])).apply(TopK(1))
        experts = emit.synth_param("experts", np.concatenate([ones, -ones]))
        return rows.reshape(3, 1, 8).apply(ExpertMatMul(), experts, chosen)

    flow = ModelFlow("tie").input("x", Shape([3, 8])).custom(mixture)
    profile = CompileProfile().with_setting("precision.compute", "bf16")
    accuracy = Session(flow, profile=profile, backend="numpy").measure().accuracy
    assert accuracy.flips == 3 and accuracy.error < 1e-6
    assert accuracy.cost == pytest.approx(2)


def test_a_wrong_result_is_not_timed_as_a_gain(monkeypatch):
    plant(monkeypatch, Pointwise, lambda x: x.op.function == "silu", lambda x: x * 0.5)
    session = Session(CASES / "llama", backend="numpy", isolate=False)
    (row,) = session.ablate(["ReluSqr"]).result().classes
    assert (row.change, row.failure) == (None, "the error is over its bound with it on")
    measurement = session.measure(baseline=session.profile.with_class("ReluSqr", False))
    assert measurement.wrong and measurement.change is None


def test_a_wrong_choice_of_experts_is_no_near_tie(monkeypatch):
    def least_likely(top):
        return top.operands[0].map("neg").apply(top.op)

    plant(monkeypatch, TopK, lambda _: True, least_likely)
    result = verified("qwen3_moe")
    assert not result.passed and result.flips[0].margin > 0.1
    assert result.cause.classes == ("relu_sqr",)
    assert Session(CASES / "qwen3_moe", backend="numpy", isolate=False).measure().wrong


def errors_of_launches(session, program):
    inputs = session.model.example_inputs(session.workload)
    trial = Trial(None, session.hir, inputs, session.workload.past)
    outputs = trial.step(device("wgpu"), program).outputs()
    return [error for _, error in launch_errors(device("wgpu"), trial, program, outputs)]


@pytest.mark.parametrize("name", ["NormQuant", "HostResidentKv", "MoeTokenSort", "GdnStep"])
def test_every_kind_of_buffer_can_be_followed_through_the_launches(name, monkeypatch):
    monkeypatch.setattr("rlx_studio.lab.numerics.by_launch.READBACK_BYTES", 1024)
    session = Session(f"exemplar:{name}", isolate=False)
    assert 0 < max(errors_of_launches(session, session.compile().program)) < 1e-4


def test_a_launch_over_some_rows_of_its_weight_can_be_followed_too():
    session = Session("exemplar:GemmBias", isolate=False)
    small = replace(session.adapter.target, binding_bytes=8192)
    program = compile_graph(session.hir, session.profile, "prefill", small).program
    assert len(program.launches) > 1 and 0 < max(errors_of_launches(session, program)) < 1e-4
