"""Tensors past the binding limit, under a limit that is shrunk to a few hundred bytes."""

from dataclasses import replace

import numpy as np
import pytest

from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.composites import Softmax
from rlx_studio.ir.primitives import ExpertMatMul, Gather
from support.graphs import Sketch, assert_close, target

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
