"""Tensors past the binding limit, under a limit that is shrunk to a few hundred bytes."""

from dataclasses import replace

import numpy as np
import pytest

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.composites import Attention, RmsNorm, Softmax
from rlx_studio.ir.primitives import ExpertMatMul, Gather
from rlx_studio.ir.target import Target
from rlx_studio.models.open import open_model
from support.graphs import Sketch, assert_close, profile, statuses, target
from support.stand_ins import StandIn

LIMIT = 1200


def run_within_the_limit(s, output):
    compilation = s.compile(output, on=replace(target("software"), binding_bytes=LIMIT))
    assert max(buffer.type.nbytes for buffer in compilation.program.buffers) <= LIMIT
    (got,) = s.run(compilation)
    return got


@pytest.mark.parametrize("tokens", [2, 9], ids=["weights", "logits too"])
def test_a_tied_embedding_and_head(tokens):
    s = Sketch()
    (table, rows), (ids, picks) = s.weight(101, 8), s.given(np.arange(100, 0, -11)[:tokens])
    logits = table.apply(Gather(), ids).matmul(table)
    assert_close(run_within_the_limit(s, logits), rows[picks] @ rows.T, 1e-5)


def test_a_stack_of_experts():
    s = Sketch()
    (x, xs), (w, ws) = s.random(3, 1, 12), s.weight(7, 9, 12)
    ids, chosen = s.given(np.array([[6, 0], [1, 2], [5, 3]]))
    got = run_within_the_limit(s, x.apply(ExpertMatMul(), w, ids))
    assert_close(got, (ws[chosen] * xs[:, :, None]).sum(-1), 1e-5)


@pytest.mark.parametrize(
    ("phase", "merge"), [("decode", "moe_down_combine"), ("prefill", "moe_token_sort")]
)
def test_a_mixture_keeps_its_classes_under_the_default_limits(phase, merge):
    model = open_model("deepseek-v2-lite")
    compilation = compile_graph(model.graph(model.workload(phase)), profile(), phase, Target())
    for class_id in ("router_topk", "moe_gate_up_act", merge):
        assert set(statuses(compilation, class_id)) == {"fired"}
    assert max(x.type.nbytes for x in compilation.program.buffers) <= Target().binding_bytes


def test_a_fused_kernel_stays_fused_over_pieces_of_its_weights():
    s = Sketch()
    (x, xs), (g, gs), (u, us) = s.random(2, 16), s.weight(70, 16), s.weight(70, 16)
    (b, bs), (small, smalls) = s.weight(70), s.weight(5, 16)
    outputs = x.matmul(g).map("silu") * (x.matmul(u) + b), x.matmul(s.add(g.op)), x.matmul(small)
    compilation = s.compile(*outputs, on=replace(target("software"), binding_bytes=LIMIT))
    launches = compilation.program.launches
    assert sum("gemv_gate_up_glu" in x.classes for x in launches) == 4 == len(launches) / 2
    assert max(buffer.type.nbytes for buffer in compilation.program.buffers) <= LIMIT
    gate = xs @ gs.T
    expected = gate / (1 + np.exp(-gate)) * (xs @ us.T + bs), gate, xs @ smalls.T
    for got, wanted in zip(s.run(compilation), expected, strict=True):
        assert_close(got, wanted, 1e-5)


@pytest.mark.parametrize("width", [20, 21])
def test_an_activation_past_the_limit_is_bound_as_windows(width):
    s = Sketch()
    x, xs = s.random(37, width)
    compilation = s.compile(x.apply(Softmax()), on=replace(target("software"), binding_bytes=LIMIT))
    (source,) = find_backend("wgpu").render(compilation.program)
    assert "x0_2" in source.text
    assert_close(s.run(compilation)[0], np.exp(xs) / np.exp(xs).sum(-1, keepdims=True), 1e-5)


def run_in_eight_bindings(s, *outputs, using=None):
    """On a device that has no more, so the windows of each tensor cannot all be bound at once."""
    device = StandIn(limits={"max-storage-buffer-binding-size": 1024}, adapter_type="CPU").open()
    program = s.compile(*outputs, using=using, on=device.adapter.target).program
    return list(device.load(program, {}).run(s.arrays).values())


def test_a_kernel_with_too_many_windows_runs_in_parts():
    s = Sketch()
    (x, xs), (y, ys), (w, ws) = s.random(71, 21), s.random(71, 21), s.weight(9, 21)
    total = x + y
    got = run_in_eight_bindings(s, total, total.apply(Softmax()).matmul(w))
    assert_close(got[0], xs + ys, 1e-6)
    assert_close(got[1], np.exp(xs + ys) / np.exp(xs + ys).sum(-1, keepdims=True) @ ws.T, 1e-5)


def test_attention_with_a_large_bias_runs_a_few_heads_at_a_time():
    s = Sketch()
    (q, qs), (k, ks), (v, vs) = (s.random(1, 20, 4, 2) for _ in "qkv")
    bias, biases = s.random(1, 4, 20, 20)
    (got,) = run_in_eight_bindings(s, q.apply(Attention(1.0, mask="bias"), k, v, bias))
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", qs, ks) + biases)
    assert_close(got, np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), vs))


def test_halves_past_the_limit_are_read_through_windows():
    s = Sketch()
    x, xs = s.given(np.arange(1500.0).reshape(50, 30))
    using = profile(precision__mixed="auto", fusion__skip=True)
    small = replace(target("software"), binding_bytes=LIMIT)
    (got,) = s.run(s.compile((x + 1.0).reduce("sum"), using=using, on=small))
    assert_close(got, (xs + 1).sum(-1, keepdims=True), 0)


def test_a_kernel_that_no_cut_helps_is_refused_by_name():
    s = Sketch()
    with pytest.raises(StudioError, match=r"x0 \(f32\[1,3000\]\) .* more than .* can bind"):
        run_in_eight_bindings(s, s.random(1, 3000)[0].reduce("sum"))


def test_a_merge_that_no_cut_helps_is_declined():
    s = Sketch()
    (x, xs), (y, ys) = s.random(1, 600), s.random(1, 600)
    (gain, gains), total = s.weight(1), x + y
    (got,) = run_in_eight_bindings(s, total.apply(RmsNorm(0.1), gain))
    assert_close(got, (xs + ys) / np.sqrt(((xs + ys) ** 2).mean() + 0.1) * gains, 1e-5)
