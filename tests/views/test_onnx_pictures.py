"""Any ONNX file is drawn, and small enough to read."""

from itertools import pairwise

import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic

from rlx_studio import StudioError
from rlx_studio.views.graph.gathering import gathered
from rlx_studio.views.graph.picture import STAGES, stage_picture
from support.onnx_text import fired, noise, opened, write
from support.oracle import CASES

X, STORED = {"x": noise(4, 16)}, {"w": noise(16, 16), "b": noise(16), "n": np.int64(3)}


def picture(session, stage="hir"):
    return stage_picture(session.compile(), stage)


@pytest.mark.parametrize("stage", STAGES)
def test_the_graph_around_a_shape_that_depends_on_data(tmp_path, stage):
    body = """p = MatMul(x, w) a = Add(p, b) at = NonZero(a) f = Cast<to = 1>(at) e = Exp(f)
        y = Neg(e)"""
    session = opened(write(tmp_path / "m.onnx", body, X, STORED))
    assert any("NonZero" in box.op + box.members for box in picture(session, stage).boxes)
    assert {"gemm_bias", "elementwise_chains"} <= set(fired(session))
    with pytest.raises(StudioError, match="cannot run NonZero"):
        session.measure()


def test_bodies_are_scopes(tmp_path):
    body = """h = Loop<body = step (int64 i, bool go, float[4, 16] a) => (bool on, float[4, 16] z)
        { on = Identity(go) z = MatMul(a, w) }>(n, , x)
        m = ReduceMax<keepdims = 0>(h) c = Cast<to = 9>(m)
        y = If(c)<then_branch = t () => (p) { p = Exp(h) },
        else_branch = e () => (q) { q = Sin(h) }>"""
    boxes = picture(opened(write(tmp_path / "m.onnx", body, X, STORED))).boxes
    scopes = [(box.scope, box.op) for box in boxes if box.scope]
    assert scopes == [*[("loop", "matmul")] * 3, ("then", "exp"), ("else", "sin")]


@pytest.mark.parametrize("stage", STAGES)
def test_a_deep_graph_with_no_names_is_folded(tmp_path, stage):
    block = """p{0} = MatMul(x{0}, w) s{0} = Softmax(p{0})
        t{0} = MatMul(s{0}, w) x{1} = Add(t{0}, x{0})"""
    body = " ".join(block.format(i, i + 1) for i in range(40))
    path = write(tmp_path / "m.onnx", f"{body} y = Exp(x40)", {"x0": X["x"]}, STORED)
    drawn = picture(opened(path), stage)
    assert len(drawn.boxes) < 20
    assert max(len(run.layers) for run in drawn.runs.values()) >= 38


def test_a_quantised_file_has_a_box_for_each_module(tmp_path):
    block = """["/blocks.{0}/up/MatMul"] p{0} = MatMul(x{0}, w)
        ["/blocks.{0}/up/Add"] a{0} = Add(p{0}, b) ["/blocks.{0}/act/Relu"] r{0} = Relu(a{0})
        ["/blocks.{0}/down/MatMul"] x{1} = MatMul(r{0}, w)"""
    body = " ".join(block.format(i, i + 1) for i in (0, 1))
    plain = write(tmp_path / "plain.onnx", body, {"x0": X["x"]}, STORED, "float[4, 16] x2")
    quantize_dynamic(plain, path := tmp_path / "m.onnx")
    drawn = gathered(whole := picture(opened(path)))
    assert [run.layers for run in drawn.runs.values()] == [(0, 1)]
    assert [box.name for box in drawn.boxes[1:-1]] == ["quantise", "up", "act", "quantise", "down"]
    assert all(after.reads(box) for box, after in pairwise(drawn.boxes))
    assert sum((box.scope, box.name) == ("layer0", "up") for box in whole.boxes) > 3


def test_a_quantised_bert_keeps_its_fusions(tmp_path):
    quantize_dynamic(CASES / "onnx_bert" / "model.onnx", path := tmp_path / "m.onnx")
    classes = fired(opened(path))
    assert classes.count("flash_prefill") == classes.count("merged_qkv") == 3
