"""ONNX files as people have them, good and bad."""

import os
import pickle
import shutil

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from rlx_studio import Session
from rlx_studio.errors import StudioError
from rlx_studio.ir.leaves import Param
from rlx_studio.models.open import open_model
from support.graphs import assert_close
from support.oracle import CASES

RNG = np.random.default_rng(0)
W, X = RNG.standard_normal((6, 50), np.float32), RNG.standard_normal((3, 6), np.float32)
LINEAR = "(float[batch, 6] x) => (float[batch, 50] y) { y = MatMul(x, w) }"


def parse(text, opset=18, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {text}')
    tensors = (onnx.numpy_helper.from_array(x, name) for name, x in initializers.items())
    model.graph.initializer.extend(tensors)
    return model


@pytest.fixture
def save(tmp_path):
    def save(model, data=None):
        path = tmp_path / "net" / "onnx" / "model.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path, save_as_external_data=bool(data), location=data)
        return path

    return save


def run(source, **inputs):
    return Session(source, backend="numpy", isolate=False).run(inputs)


def weights(source):
    model = open_model(source)
    return [x.op.weight for x in model.graph(model.workload()).nodes if isinstance(x.op, Param)]


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.mark.parametrize("data", [None, "weights.bin"])
def test_weights_stay_in_their_file(save, data):
    path = save(parse(LINEAR, w=W), data)
    assert open_model(path).name == "net"
    assert len(pickle.dumps(weights(path))) < W.nbytes
    assert_close(run(path, x=X)["y"], X @ W)


def test_weights_differ_once_saved_again(save):
    before = weights(save(parse(LINEAR, w=W)))
    path = save(parse(LINEAR, w=2 * W))
    os.utime(path, (0, 0))
    assert weights(path) != before


def test_inspecting_needs_no_external_data(save):
    path = save(parse(LINEAR, w=W), "weights.bin")
    path.with_name("weights.bin").unlink()
    assert Session(path, backend="numpy", isolate=False).compile().program.launches
    with pytest.raises(StudioError, match=r"weights\.bin, which is missing"):
        run(path, x=X)


def test_truncated_external_data(save):
    path = save(parse(LINEAR, w=W), "weights.bin")
    path.with_name("weights.bin").write_bytes(W.tobytes()[:-1])
    with pytest.raises(StudioError, match=r"weights\.bin is truncated"):
        run(path, x=X)


@pytest.fixture
def hub(hub, tmp_path, save):
    """Serves `owner/net`: an export with external data, and a config."""
    shutil.copy(
        CASES / "bert" / "config.json", save(parse(LINEAR, w=W), "model.onnx_data").parents[1]
    )
    hub.root = tmp_path
    return hub


@pytest.mark.parametrize("source", ["owner/net", "owner/net/onnx/model.onnx"])
def test_a_hub_export_fetches_its_data_only_to_run(hub, source):
    assert weights(source) and hub.served[-1] == "onnx/model.onnx"
    assert_close(run(source, x=X)["y"], X @ W)
    assert hub.served[-1] == "onnx/model.onnx_data"


def test_safetensors_come_before_an_export(hub, tmp_path):
    assert open_model("owner/net", random_weights=True).family == "bert"
    shutil.copy(CASES / "bert" / "model.safetensors", tmp_path / "net")
    assert open_model("owner/net").family == "bert"
    assert set(hub.served) == {"config.json"}


def test_a_gguf_file_on_the_hub(hub, tmp_path):
    shutil.copy(CASES / "llama_gguf_f16" / "model.gguf", tmp_path / "net")
    assert open_model("owner/net/model.gguf").generates


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "a = Det(x) b = NonZero(a) c = Det(b) y = com.example.Relu(c)",
            "cannot run Det, NonZero, com.example.Relu: ",
        ),
        ("y = Relu<slope = 2>(x)", "Relu with its attribute slope"),
        ("y = Cast<to = 13>(x)", "tensors of type uint64"),
        ("y = Attention(x, x, x)", "opset 18 has no such op"),
        ("y = Relu(z)", "no earlier node gives 'z'"),
        ("y = Softmax<axis = 2>(x)", "has no axis 2"),
        ("y = Concat(x, x)", "Concat node 'y' is malformed: .*axis"),
        ("i = Constant<value_int = 3>() y = Gather(x, i)", "index 3 is out of range"),
        ("a = MatMul(x, w) s = Cast<to = 7>(a) y = Reshape(x, s)", "a computed 'shape'"),
        ("y = RandomUniform<shape = [2]>()", "cannot run RandomUniform"),
    ],
)
def test_what_cannot_run_is_named(save, body, message):
    with pytest.raises(StudioError, match=message):
        run(save(parse(f"(float[3, 6] x) => (float y) {{ {body} }}", w=W)), x=X)


def test_a_name_that_is_not_text(save):
    path = save(parse("(float[2] x) => (float yy) { yy = Neg(x) }"))
    path.write_bytes(path.read_bytes().replace(b"yy", b"\xff\xfe"))
    with pytest.raises(StudioError, match="a name in it is not UTF-8"):
        open_model(path)


def test_an_op_from_before_it_changed(save):
    with pytest.raises(StudioError, match="PRelu with opset 6"):
        run(save(parse("(float[3, 6] x) => (float y) { y = PRelu(x, x) }", opset=6)), x=X)


def test_old_softmax_runs_from_its_axis_to_the_end(save):
    x = noise(2, 3, 4)
    path = save(parse("(float[2, 3, 4] x) => (float y) { y = Softmax(x) }", opset=11))
    assert_close(run(path, x=x)["y"], np.exp(x) / np.exp(x).sum(axis=(1, 2), keepdims=True))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Slice<starts = [1], ends = [-1], axes = [3]>(x)"),
        (9, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 1.5>(x)"),
        (9, "y = Clip<min = -0.5, max = 0.25>(x)"),
        (11, "a = ReduceSum<axes = [1]>(x) y = Squeeze<axes = [1]>(a)"),
        (11, "a, y = Split<axis = 1, split = [1, 3]>(x)"),
        (18, "y = Conv<group = 2, dilations = [2, 1], pads = [1, 0, 2, 1]>(x, w)"),
        (18, "y = ConvTranspose<strides = [2, 3]>(x, w)"),
        (18, "y = ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 1]>(x, w)"),
        (18, 'y = Einsum<equation = "bchw,cijk,bchv->bwvi">(x, w, x)'),
        (18, "y = Gather<axis = 2>(x, ids)"),
        (18, "s = Constant<value_floats = [1.0, 1.0, 2.0, 3.0]>() y = Resize(x, , s)"),
        (18, "a = Gather(x, first) b = Relu(a) y = ScatterND(x, rows, b)"),
        (18, "a = Cast<to = 7>(x) b = Add(a, long) c = Sub(b, near) y = Cast<to = 1>(c)"),
        (18, "s = Shape(x) n = NonZero(s) c = Cast<to = 1>(n) t = ReduceSum(c) y = Mul(x, t)"),
    ],
)
def test_known_operands_and_old_opsets_against_the_reference_evaluator(save, opset, body):
    long = np.array([2**30 + 7, -(2**25) - 1, 3, 2**24 + 1, 0, 9])
    known = {"ids": np.array([[4, 0], [-1, 2]]), "first": np.array([0]), "rows": np.array([[-1]])}
    known |= {"w": noise(4, 2, 2, 3), "long": long, "near": long[None] // 4 * 4}
    model = parse(f"(float[2, 4, 5, 6] x) => (float y) {{ {body} }}", opset, **known)
    x = noise(2, 4, 5, 6)
    assert_close(run(save(model), x=x)["y"], ReferenceEvaluator(model).run(None, {"x": x})[0])


def test_a_function_of_the_file_is_inlined(save):
    text = """<ir_version: 9, opset_import: ["" : 18, "own" : 1]>
        g (float[3, 6] x) => (float y) { y = own.Twice(x) }
        <domain: "own", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }"""
    assert_close(run(save(onnx.parser.parse_model(text)), x=X)["y"], 2 * X)


def test_an_input_that_shapes_the_graph(save):
    path = save(parse("(float[3, 6] x, int64[2] s) => (float y) { y = Reshape(x, s) }"))
    session = Session(path, backend="numpy", isolate=False)
    for shape in ([2, 9], [18, 1]):
        assert_close(session.run({"x": X, "s": np.array(shape)})["y"], X.reshape(shape))
    with pytest.raises(StudioError, match=r"values of input 's' shape the graph.* --inputs"):
        session.measure()
    session.use_workload(inputs={"s": np.array([9, 2])})
    assert session.run()["y"].shape == (9, 2)


CACHED = """(float[batch, past_length, 2] old, float[batch, length, 2] new,
    int64[batch, total_length] mask) => (float y) { y = Concat<axis = 1>(old, new) }"""


@pytest.mark.parametrize(
    ("options", "shape"),
    [({}, (1, 128, 2)), ({"phase": "decode"}, (1, 129, 2)), ({"batch": 2, "past": 3}, (2, 131, 2))],
)
def test_symbolic_axes_follow_the_workload(save, options, shape):
    session = Session(save(parse(CACHED)), backend="numpy", isolate=False, **options)
    assert session.run()["y"].shape == shape
    mask = session.model.example_inputs(session.workload)["mask"]
    assert mask.shape == shape[:2] and mask.all()


@pytest.mark.parametrize("options", [{"batch": 2}, {"seq": 4}, {"phase": "decode"}], ids=str)
def test_a_fixed_axis_cannot_be_set(options):
    with pytest.raises(StudioError, match="has no symbolic"):
        open_model(CASES / "onnx_mlp" / "model.onnx").workload(**options)


def test_inputs_that_do_not_fit(save):
    path = save(parse("(int64[batch, 2] ids) => (float y) { y = Gather(w, ids) }", w=W))
    with pytest.raises(StudioError, match=r"has shape \[3\], not \[batch, 2\]"):
        run(path, ids=np.arange(3))
    with pytest.raises(StudioError, match="ids from 0 to 5"):
        run(path, ids=np.array([[0, 6]]))


def test_a_byte_image_may_be_cast(save):
    path = save(parse("(uint8[2] x) => (float y) { y = Cast<to = 1>(x) }"))
    assert run(path, x=np.array([0, 255], np.uint8))["y"].tolist() == [0, 255]


def test_scopes_from_the_dynamo_exporter(save):
    steps = " ".join(f"x{i + 1} = Relu(x{i})" for i in range(9))
    model = parse(f"(float[2] x0) => (float x9) {{ {steps} }}")
    modules = [f"net.blocks.{i // 4}.{'act' if i % 2 else 'mlp.up'}" for i in range(8)]
    for node, module in zip(model.graph.node[1:], modules, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", module, "relu"]))
    nodes = Session(save(model), backend="numpy", isolate=False).hir.nodes
    block = [("/mlp", "up"), ("", "act")] * 2
    wanted = [(f"layer{i}{scope}", name) for i in (0, 1) for scope, name in block]
    assert [(node.scope, node.name) for node in nodes[1:]] == [wanted[0], *wanted]
