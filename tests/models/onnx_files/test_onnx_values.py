"""Values that are easily got nearly right: integers, halves, samples, and ops at older opsets."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from rlx_studio import Session, StudioError
from rlx_studio.models.open import open_model

both_backends = pytest.mark.parametrize("backend", ["numpy", "wgpu"])
RNG = np.random.default_rng(0)


@pytest.fixture
def save(tmp_path):
    def save(text, opset=18, **constants):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {text}')
        for name, values in constants.items():
            tensor = onnx.numpy_helper.from_array(np.asarray(values))
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [name], value=tensor))
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(model, path)
        return path

    return save


def run(path, backend="numpy", halves=False, **inputs):
    with Session(path, backend=backend, isolate=False) as session:
        if halves:
            mixed = session.profile.with_setting("precision.mixed", "auto")
            session.profile = mixed.with_setting("precision.compute", "f16")
        return session.run({name: np.asarray(x) for name, x in inputs.items()})


@pytest.mark.parametrize(
    ("scale", "samples"),  # As PyTorch 2.13 picks them.
    [
        (1 / 3, [0, 3, 6, 9, 12, 15, 18, 21, 24]),
        (0.6, [0, 1, 3, 5, 6, 8, 10, 11, 13]),
        (0.8, [0, 1, 2, 3, 5, 6, 7, 8, 10]),
        (1.2, [0, 0, 1, 2, 3, 4, 5, 5, 6]),
        (4 / 3, [0, 0, 1, 2, 3, 3, 4, 5, 6]),
    ],
)
def test_nearest_samples(save, scale, samples):
    text = """(float[30] x) => (float y) { y = Resize<nearest_mode = "floor",
        coordinate_transformation_mode = "asymmetric">(x, "", s) }"""
    assert run(save(text, s=np.float32([scale])), x=np.arange(30))["y"][:9].tolist() == samples


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


STATISTICS = dict(zip("abcd", np.abs(noise(4, 3)), strict=True))
EACH_PLACE = dict(zip("abcd", np.abs(noise(4, 3, 4, 5)), strict=True))
POOL = "kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1"
TIES_UP = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "round_prefer_ceil"'
SYMMETRIC = 'coordinate_transformation_mode = "half_pixel_symmetric", nearest_mode = "floor"'
FOR_NN = 'coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor"'


@pytest.mark.parametrize(
    ("opset", "call", "constants"),
    [
        (11, "Softmax<axis = 1>(x)", {}),
        (12, "LogSoftmax(x)", {}),
        (11, "Hardmax(x)", {}),
        (11, "Unsqueeze<axes = [3, 1]>(x)", {}),
        (9, "BatchNormalization<momentum = 0.9>(x, a, b, c, d)", STATISTICS),
        (7, "BatchNormalization<spatial = 1>(x, a, b, c, d)", STATISTICS),
        (7, "BatchNormalization<spatial = 0>(x, a, b, c, d)", EACH_PLACE),
        (19, f"AveragePool<{POOL}>(x)", {}),
        (7, "Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)", {}),
        (10, "Resize(x, s)", {"s": np.float32([1, 1, 0.6, 0.6])}),
        (19, 'Resize(x, "", s)', {"s": np.float32([1, 1, 1.2, 1.1])}),
        (19, f'Resize<{TIES_UP}>(x, "", "", s)', {"s": [2, 3, 14, 22]}),
        (19, f'Resize<{SYMMETRIC}>(x, "", s)', {"s": np.float32([1, 1 / 3, 1.2, 1.2])}),
        (11, f"Resize<{FOR_NN}>(x, r, s)", {"r": noise(0), "s": np.float32([1, 1, 0.5, 1.5])}),
    ],
)
def test_an_op_means_the_same_folded_or_not(save, opset, call, constants):
    x, rank = noise(2, 3, 4, 5), 6 if "Unsqueeze" in call else 4
    ends = f"=> (float[{','.join('?' * rank)}] y) {{ y = {call} }}"
    given = save(f"(float[2, 3, 4, 5] x) {ends}", opset, **constants)
    (expected,) = onnxruntime.InferenceSession(given).run(None, {"x": x})
    for outputs in run(given, x=x), run(save(f"() {ends}", opset, x=x, **constants)):
        np.testing.assert_allclose(outputs["y"], expected, 1e-5, 1e-5, strict=True)


def test_a_symbol_has_one_length(save):
    text = "(float[n, 3] a, float[2, n, 3] b) => (float y) { y = Add(a, b) }"
    model = open_model(save(text))
    inputs = model.example_inputs(model.workload(batch=5))
    assert (inputs["a"].shape, inputs["b"].shape) == ((5, 3), (2, 5, 3))


@both_backends
@pytest.mark.parametrize(("code", "half"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
@pytest.mark.parametrize("cast", ["Cast<to = {}>(x)", "CastLike(x, like)"])
def test_a_cast_through_a_half_rounds(save, backend, code, half, cast):
    text = f"""(float[6] x) => (float y) {{
        like = Cast<to = {code}>(x)  h = {cast.format(code)}  y = Cast<to = 1>(h) }}"""
    x = np.float32([0.1, -2049, 1e-7, 65519, 65520, -1e9])
    with np.errstate(over="ignore"):
        assert run(save(text), backend, x=x)["y"].tolist() == x.astype(half).astype("f4").tolist()


LONG = 2**26 + RNG.permutation(14).reshape(2, 7)
TABLE = np.array([[3001, 49407], [2**24 + 1, -(2**31)]])


@both_backends
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("y = ReduceSum(x)", LONG.sum(keepdims=True)),
        ("y = ReduceMean(x)", LONG.sum(keepdims=True) // 14),
        ("y = ReduceMin(x)", LONG.min(keepdims=True)),
        ("y = ArgMax<axis = 1>(x)", LONG.argmax(1, keepdims=True)),
        ("y, i = TopK<largest = 0>(x, three)", np.sort(LONG)[:, :3]),
        ("y = CumSum(x, one)", LONG.cumsum(1)),
        ("y = MatMul(x, w)", LONG @ np.arange(-2, 5)),
        ("r = Mod(x, m)  y = Pow(r, three)", (LONG % 1201) ** 3),
        ("r = Mod(x, two)  y = Gather(table, r)", TABLE[LONG % 2]),
        ("p = Mul(x, x)  s = Sub(x, p)  y = Mod(s, m)", (LONG - LONG * LONG) % 1201),
    ],
)
def test_integers_are_exact_whatever_the_floats_are_kept_in(save, backend, call, expected):
    constants = {"one": 1, "two": 2, "three": [3], "m": 1201, "w": range(-2, 5), "table": TABLE}
    path = save(f"(int64[2, 7] x) => (int64 y) {{ {call} }}", **constants)
    outputs = run(path, backend, halves=True, x=LONG)
    assert {name: y.tolist() for name, y in outputs.items()} == {"y": expected.tolist()}


@both_backends
@pytest.mark.parametrize(
    ("call", "x", "culprit"),
    [
        ("p = Mul(x, x)  y = Div(p, x)", [3, 65536], "Mul node 'p'"),
        ("y = Add(x, x)", [3, 2**30], "Add node 'y'"),
        ("y = Neg(x)", [3, -(2**31)], "Neg node 'y'"),
        ("y = ReduceSum(x)", [1, 2**31 - 1], "ReduceSum node 'y'"),
        ("f = Cast<to = 1>(x)  p = Mul(f, f)  y = Cast<to = 7>(p)", [3, 65536], "Cast node 'y'"),
        ("f = Cast<to = 11>(x)  y = Cast<to = 7>(f)", [3, 2**24 + 1], "Cast node 'f'"),
    ],
)
def test_an_integer_that_does_not_fit_is_refused_by_name(save, backend, call, x, culprit):
    path = save(f"(int64[2] x) => (int64 y) {{ {call} }}")
    assert list(run(path, backend, halves=True, x=[3, 4])) == ["y"]
    with pytest.raises(StudioError, match=f"{culprit}: an integer there reaches"):
        run(path, backend, halves=True, x=x)


def test_an_int32_wraps(save):
    path = save("(int32[1] x) => (int32 y) { p = Mul(x, x)  y = Mod(p, m) }", m=np.int32(7))
    assert run(path, x=[65537])["y"].tolist() == [(65537**2 - 2**32) % 7]
