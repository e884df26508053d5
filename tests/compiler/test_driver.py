"""Legality: near misses, outside readers, cycles and limits."""

import numpy as np
import pytest

from rlx_studio import CheckError
from rlx_studio.compiler.fusion.rule import Move, Rule, together
from rlx_studio.compiler.pipeline import assert_clean, compile_graph
from rlx_studio.ir.composites import RmsNorm
from rlx_studio.ir.pattern import op
from rlx_studio.ir.primitives import MatMul
from rlx_studio.ir.target import Target
from support.graphs import Sketch, assert_close, profile, reasons, statuses


def spelled_out_norm(x, gain, squared=None):
    scale = ((squared or x * x).reduce("mean") + 0.25).map("rsqrt")
    return gain * (scale * x), scale


def test_a_spelled_out_norm_is_recognised_in_any_operand_order():
    s = Sketch()
    (x, xs), (g, gs) = s.random(3, 8), s.weight(8)
    compilation = s.compile(spelled_out_norm(x, g)[0])
    assert [node.op for node in compilation.fused.nodes if node.inputs] == [RmsNorm(eps=0.25)]
    assert_close(s.run(compilation)[0], xs / np.sqrt((xs**2).mean(-1, keepdims=True) + 0.25) * gs)


def test_a_norm_by_another_tensor_s_squares_is_not_a_norm():
    s = Sketch()
    (x, _), (other, _), (g, _) = s.random(3, 8), s.random(3, 8), s.weight(8)
    compilation = s.compile(spelled_out_norm(x, g, other * other)[0])
    assert statuses(compilation, "norm_weight") == ["missed"]


def test_a_rotation_with_its_halves_swapped_is_not_rope():
    for first, found in ((0, ["fired"]), (4, [])):
        s = Sketch()
        x, cos, sin = s.random(3, 8)[0], s.random(3, 4)[0], s.random(3, 4)[0]
        a, b = x.narrow(1, first, 4), x.narrow(1, 4 - first, 4)
        turned = s.concat([a * cos - b * sin, b * cos + a * sin], axis=1)
        assert statuses(s.compile(turned), "rope") == found


def test_a_composite_whose_inside_is_read_declines_and_fails_assert_clean():
    s = Sketch()
    normed, scale = spelled_out_norm(s.random(3, 8)[0], s.weight(8)[0])
    compilation = s.compile(normed, scale.map("exp"), using=profile(fusion__assert_clean=True))
    assert reasons(compilation, "norm_weight") == ["rsqrt is also read by exp"]
    with pytest.raises(CheckError, match="norm_weight"):
        assert_clean(compilation)


def test_a_merged_node_is_still_stored_for_its_other_readers():
    s = Sketch()
    (a, left), (b, right), (g, _) = s.random(2, 8), s.random(2, 8), s.weight(8)
    total = a + b
    early = total.map("exp")
    compilation = s.compile(total.apply(RmsNorm(0.1), g), early)
    assert statuses(compilation, "add_norm") == ["fired"]
    assert_close(s.run(compilation)[1], np.exp(left + right))


def test_a_merge_that_would_close_a_cycle_declines():
    s = Sketch()
    total = s.random(8)[0] + s.random(8)[0]
    compilation = s.compile(total.apply(RmsNorm(0.1), total.map("exp")))
    assert reasons(compilation, "add_norm") == ["exp runs between add and rms_norm"]


def test_a_cycle_through_an_earlier_merge_is_seen():
    s = Sketch()
    x, w = s.random(4, 4)[0], s.weight(4, 4)[0]
    a, c = x.matmul(w, name="a"), (x * 2.0).matmul(w, name="c")
    b, d = c.matmul(w, name="b"), a.matmul(w, name="d")
    partners = {"a": "b", "c": "d"}

    @Rule("merged_qkv", Move.MERGE, op(MatMul))
    def pair(graph, m):
        others = [x for x in graph.nodes if x.name == partners.get(m.root.name)]
        return together([m.root, *others]) if others else None

    compilation = compile_graph(s.finish({"b": b, "d": d}), profile(), "prefill", Target(), [pair])
    assert statuses(compilation, "merged_qkv") == ["fired", "declined"]


def test_a_chain_is_cut_where_it_would_bind_too_many_buffers():
    s = Sketch()
    total, expected = s.random(6)
    for _ in range(9):
        term, values = s.random(6)
        total, expected = total + term, expected + values
    compilation = s.compile(total)
    assert [len(x.buffers) for x in compilation.program.launches] == [8, 5]
    assert "would bind 9 buffers" in reasons(compilation, "elementwise_chains")[0]
    assert_close(s.run(compilation)[0], expected)


def test_small_weights_share_a_buffer_to_stay_within_the_limit():
    s = Sketch()
    total, expected = s.random(6)
    for _ in range(9):
        term, values = s.weight(6)
        total, expected = total + term, expected + values
    compilation = s.compile(total)
    assert [len(x.buffers) for x in compilation.program.launches] == [8]
    assert_close(s.run(compilation)[0], expected)


def test_a_chain_is_cut_at_32_ops():
    s = Sketch()
    x = s.random(6)[0]
    for _ in range(40):
        x = x.map("tanh")
    assert [len(x.nodes) for x in s.compile(x).program.launches] == [32, 8]
