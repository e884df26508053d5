"""An infinity reaches only the outputs that depend on it."""

from math import inf, nan

import numpy as np
import onnx.parser
import pytest

from rlx_studio import Session, StudioError


def opened(tmp_path, graph, backend="numpy"):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {graph}')
    onnx.save(model, tmp_path / "model.onnx")
    return Session(tmp_path / "model.onnx", backend=backend, isolate=False)


CASES = {
    "CumSum": (
        "(float[5] x) => (float[5] y) <int64 a = {0}> { y = CumSum(x, a) }",
        [1, 2, 3, inf, 4],
        [1, 3, 6, inf, inf],
    ),
    "CumSum backwards": (
        "(float[4] x) => (float[4] y) <int64 a = {0}> { y = CumSum<exclusive=1, reverse=1>(x, a) }",
        [1, -inf, 3, 4],
        [-inf, 7, 4, 0],
    ),
    "Resize": (
        '(float[4] x) => (float[8] y) <float[1] s = {2}> { y = Resize<mode="linear">(x, , s) }',
        [inf, 4, 8, 0],
        [inf, inf, inf, 5, 7, 6, 2, 0],
    ),
    "ScatterElements": (
        "(float[6] x) => (float[5] y) "
        " <float[5] d = {1, 2, 3, 4, 5}, int64[6] i = {0, 1, 1, 2, 3, 3}>"
        ' { y = ScatterElements<reduction="add">(d, i, x) }',
        [-inf, 10, 20, inf, 1, 2],
        [-inf, 32, inf, 7, 5],
    ),
    "ReduceLogSumExp": (
        "(float[2] x) => (float[1] y) { y = ReduceLogSumExp(x) }",
        [1, inf],
        [inf],
    ),
    "Mish": ("(float[2] x) => (float[2] y) { y = Mish(x) }", [3e38, 0], [3e38, 0]),
}


@pytest.mark.parametrize("backend", ["numpy", "wgpu"])
@pytest.mark.parametrize("op", CASES)
def test_an_op(tmp_path, op, backend):
    graph, x, expected = CASES[op]
    y = opened(tmp_path, graph, backend).run({"x": np.array(x, np.float32)})["y"]
    np.testing.assert_allclose(y, expected, rtol=1e-6)


@pytest.mark.parametrize("filler", [-inf, nan])
def test_verify_blames_no_kernel_for_what_the_model_asks(tmp_path, filler):
    session = opened(
        tmp_path,
        "(float[4] x, float[1] f) => (float[4] y) <float z = {0}>"
        " { kept = Greater(x, z) y = Where(kept, x, f) }",
    )
    study = session.verify({"x": np.float32([1, -1, 2, -2]), "f": np.float32([filler])})
    if filler == -inf:
        assert study.result().passed
    else:
        with pytest.raises(StudioError, match="'y' holds NaN even in the reference"):
            study.result()
