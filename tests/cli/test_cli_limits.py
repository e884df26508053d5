"""Each limit refuses by name. `benchmarks/limits.py` measures how quickly."""

import json
import os
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from rlx_studio import Session, limits
from support.oracle import CASES

LLAMA = json.loads((CASES / "llama" / "config.json").read_text())
OPSETS = 'opset_import: ["" : 18, "own" : 1]'


def config(**changes):
    return "config.json", json.dumps(LLAMA | changes).encode()


def onnx_file(body, *functions):
    own = "".join(f'<domain: "own", {OPSETS}> {function}' for function in functions)
    stored = "<float one = {1}, float[9] weight = {2, 2, 2, 2, 2, 2, 2, 2, 2}>"
    text = f"<ir_version: 9, {OPSETS}> g (float[9] x) => (float y) {stored} {{ {body} }} {own}"
    return "model.onnx", onnx.parser.parse_model(text).SerializeToString()


def gguf(tensors, items):
    return "model.gguf", struct.pack("<4sIQQQ1sIIQ", b"GGUF", 3, tensors, 1, 1, b"k", 9, 8, items)


DOUBLING = [f"f{i + 1} (a) => (c) {{ b = own.f{i}(a) c = own.f{i}(b) }}" for i in range(30)]
EMPTY_NODES = onnx.ModelProto(graph=onnx.GraphProto(node=[{}] * (limits.NODES.most + 1)))
PAST = {
    "nesting": (limits.NESTING, config(notes=json.loads("[" * 100 + "]" * 100))),
    "layers": (limits.LAYERS, config(num_hidden_layers=4097)),
    "a size": (limits.SIZE, config(vocab_size=2**24 + 1)),
    "a weight": (limits.TENSOR_VALUES, config(vocab_size=2**24, hidden_size=2**13)),
    "a RoPE table": (limits.HOST_VALUES, config(head_dim=2**21 + 2, rope_parameters=None)),
    "RLX nodes": (limits.NODES, ("a.json", b"[" + b'{"inputs": []},' * (limits.NODES.most + 1))),
    "ONNX nodes": (limits.NODES, ("a.onnx", EMPTY_NODES.SerializeToString())),
    "inlined nodes": (limits.NODES, onnx_file("y = own.f30(x)", *DOUBLING)),
    "recursion": (limits.NESTING, onnx_file("y = own.f(x)", "f (a) => (b) { b = own.f(a) }")),
    "a constant": (
        limits.HOST_VALUES,
        onnx_file(
            "s = Constant<value_ints = [1073741824, 9]>() c = ConstantOfShape(s) y = Add(x, c)"
        ),
    ),
    "a stride": (
        limits.SIZE,
        onnx_file(
            "s = Constant<value_ints = [1, 1, 9]>() a = Reshape(x, s)"
            " y = MaxPool<kernel_shape = [2], strides = [9223372036854775807]>(a)"
        ),
    ),
    "GGUF tensors": (limits.TENSORS, gguf(10**9, 0)),
    "GGUF lists": (limits.LIST_ITEMS, gguf(0, 10**8)),
}


def assert_past(limit, result):
    assert result.status == 2 and str(limit.most) in result.err.replace(",", ""), result.err


@pytest.mark.parametrize("what", PAST)
def test_a_model_past_a_limit(cli, what):
    limit, (name, content) = PAST[what]
    Path(name).write_bytes(content)
    assert_past(limit, cli("inspect", name, "--backend=numpy"))


def test_files_that_are_too_long(cli):
    for limit, line in (
        (limits.TEXT_BYTES, ["inspect", "--backend=numpy", "a.json"]),
        (limits.PROFILE_BYTES, ["profile", "show", "a.toml"]),
    ):
        Path(line[-1]).touch()
        os.truncate(line[-1], limit.most + 1)
        assert_past(limit, cli(*line))


def test_arrays_that_would_unpack_to_too_much(cli):
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("input_ids.npy", b"")
        archive.infolist()[0].file_size = limits.ARRAY_BYTES.most + 1
    assert_past(limits.ARRAY_BYTES, cli("run", "tiny-llama", "--inputs=in.npz", "-o", "out.npz"))


def test_brackets_count_only_outside_strings_and_up_to_the_limit(cli):
    notes = ["\\", '"' + "[" * 200, json.loads("[" * 98 + "]" * 98)]
    Path("config.json").write_bytes(config(notes=notes)[1])
    assert cli("inspect", "config.json", "--stage=plan", "--backend=numpy").status == 0


@pytest.mark.parametrize(
    ("start", "step", "expected"),
    [("x", "Add({}, one)", 4 + 1000), ("x", "Transpose({})", 4), ("weight", "Neg({})", 2)],
)
def test_a_graph_may_be_deeper_than_pythons_stack(tmp_path, start, step, expected):
    steps = " ".join(f"x{i + 1} = {step.format(f'x{i}')}" for i in range(1000))
    name, content = onnx_file(f"x0 = Identity({start}) {steps} y = Mul(x1000, x)")
    (tmp_path / name).write_bytes(content)
    y = Session(tmp_path / name, backend="numpy", isolate=False).run({"x": np.full(9, 4)})["y"]
    assert y.tolist() == [4 * expected] * 9


def test_the_page_states_every_limit():
    page = (CASES.parents[2] / "docs" / "limits.md").read_text("utf-8")
    stated = [x for x in vars(limits).values() if isinstance(x, limits.Limit)]
    assert stated and [str(x) for x in stated if str(x) not in page] == []
