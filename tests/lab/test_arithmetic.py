"""`arithmetic.matmul`, as a session's user meets it."""

import numpy as np
import pytest

from lab.test_accuracy import PLAIN, accuracy, opened, small  # noqa: F401
from rlx_studio.errors import StudioError
from support.graphs import Sketch, profile
from support.planting import planted

pytestmark = pytest.mark.filterwarnings("ignore:.*no tensor cores")

F16 = PLAIN.with_setting("arithmetic.matmul", "f16")


@pytest.mark.parametrize("arithmetic", ["f16", "int8"])
def test_the_kernels_pass_tightly_and_the_rounding_is_a_cost(small, arithmetic):  # noqa: F811
    using = PLAIN.with_setting("arithmetic.matmul", arithmetic)
    found = accuracy(opened(small, profile=using, phase="prefill", seq=11))
    assert found.passed and found.error < 2e-5 and found.cost > 1e-4


def test_a_kernel_that_rounds_nothing_fails(small):  # noqa: F811
    with planted(r"round_f16_vec4f\(x\),", "x,"):
        assert not accuracy(opened(small, profile=F16, phase="prefill", seq=11)).correct


@pytest.mark.parametrize(("rows", "rounded"), [(4, False), (5, True)])
def test_operands_are_rounded_to_f16_in_a_product_of_more_than_four_rows(rows, rounded):
    s = Sketch()
    (x, xs), (w, ws) = s.random(rows, 37), s.weight(9, 37)
    (got,) = s.run(s.compile(x.matmul(w), using=profile(arithmetic__matmul="f16")))
    xs, ws = (v.astype(np.float16 if rounded else np.float32).astype(float) for v in (xs, ws))
    np.testing.assert_allclose(got, xs @ ws.T, atol=1e-5)


@pytest.mark.parametrize("backend", ["wgpu", "numpy"])
def test_an_overflow_is_reported_though_a_relu_would_hide_its_infinity(tmp_path, backend):
    import onnx.parser

    text = """<ir_version: 9, opset_import: ["": 18]> m (float[8, 2] x) => (float[8, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}> { p = MatMul(x, w) y = Relu(p) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    session, x = opened(tmp_path / "m.onnx", backend, profile=F16), np.ones((8, 2), np.float32)
    x[3, 0] = -65519
    assert session.run({"x": x})["y"][2:4].tolist() == [[4, 6], [0, 0]]
    x[3, 0] = -65520
    with pytest.raises(StudioError, match=r"beyond f16's range .* arithmetic\.matmul"):
        session.run({"x": x})


@pytest.mark.parametrize(("backend", "told"), [("wgpu", True), ("dawn", False), ("numpy", False)])
def test_the_user_is_told_of_plain_twins(backend, told):
    session = opened("exemplar:GemmBias", backend)
    assert not session.misfits(PLAIN)
    assert any("no tensor cores" in x for x in session.misfits(F16)) == told
