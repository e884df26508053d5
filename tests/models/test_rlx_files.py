import json
import re

import numpy as np
import pytest
import rlx_formulas as f
from rlx_file import BATCH, PAST, ROWS, SEQ, RlxFile, llama

from rlx_studio import Session, StudioError
from rlx_studio.cli import main
from rlx_studio.ir.leaves import Param
from rlx_studio.views.graph.picture import graph_picture


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.json"


def opened(path, **options):
    return Session(path, backend="numpy", isolate=False, **options)


def weights(session):
    params = (node.op.weight for node in session.hir.nodes if isinstance(node.op, Param))
    return {weight.name: weight.load().astype(np.float64) for weight in params}


def decode_step(past):
    """One attention over a cache that grows by concatenation."""
    file, row = RlxFile(), [1, 1, 8]
    x, cos, sin = file.input("x", *row), file.input("rope_cos", 1, 2), file.input("rope_sin", 1, 2)
    turned = file.op({"Rope": {"head_dim": 4, "n_rot": 4}}, [x, cos, sin], row)
    grown = [1, PAST if past is PAST else past + 1, 8]
    keys = file.op({"Concat": {"axis": 1}}, [file.input("past_k_0", 1, past, 8), turned], grown)
    heads = {"num_heads": 2, "head_dim": 4, "mask_kind": "Causal"}
    return file, file.op({"Attention": heads}, [turned, keys, keys], row), keys


def residual_stack(name, label):
    """An embedding, three layers of `x + relu(x·W)`, and a head."""
    file, rows = RlxFile(), [1, 4, 8]
    table = file.param("embed.weight", 9, 8)
    x = file.op({"Gather": {"axis": 0}}, [table, file.input("ids", 1, 4)], rows)
    for layer in range(3):
        y = file.op("MatMul", [x, file.param(name.format(layer), 8, 8)], rows)
        y = file.op({"Activation": "Relu"}, [y], rows)
        x = file.op({"Binary": "Add"}, [x, y], rows, label=label and label.format(layer))
    file.op("MatMul", [x, file.param("head.weight", 8, 9)], [1, 4, 9])
    return file


def test_a_llama_computes_its_formula_on_its_random_weights(path):
    session = opened(llama().write(path))
    w, ids = weights(session), np.array([[29, 0, 7, 7, 3]])
    x = w["model.embed_tokens.weight"][ids]
    for layer in range(2):
        own = [value for name, value in w.items() if name.startswith(f"model.layers.{layer}.")]
        x = f.decoder_block(x, own[0], 0, *own[1:6], 0, *own[6:], w["rope.cos"], w["rope.sin"])
    expected = f.rms(x, w["model.norm.weight"]) @ w["lm_head.weight"]
    np.testing.assert_allclose(session.run({"ids": ids})["output"], expected, atol=2e-5)
    assert not any(node.name == "beta" for node in session.hir.nodes)


def test_random_values_suit_their_readers_and_repeat(path):
    session = opened(llama(layers=12).write(path))
    w = weights(session)
    angles = np.outer(np.arange(16), [1, 0.01])
    np.testing.assert_allclose(w["rope.cos"] + 1j * w["rope.sin"], np.exp(1j * angles), atol=1e-6)
    assert not w["zero_beta"].any()
    assert np.abs(w["model.norm.weight"] - 1).max() <= 0.1
    assert w["model.layers.0.mlp.down_proj.weight"].var() == pytest.approx(1 / 24, rel=0.15)
    logits = session.run()["output"]
    assert 0.5 < logits.std() < 2
    np.testing.assert_array_equal(logits, opened(path).run()["output"])
    with pytest.raises(StudioError, match="ids from 0 to 29"):
        session.run({"ids": np.full((1, 5), 30.0)})


def test_a_mask_hides_nothing_whether_input_or_param(path):
    file, rows = RlxFile(), [1, 3, 8]
    x, heads = file.input("x", *rows), {"num_heads": 2, "head_dim": 4, "mask_kind": "Custom"}
    masks = file.input("mask", 1, 3), file.param("attn_mask", 1, 3)
    outputs = [file.op({"Attention": heads}, [x, x, x, mask], rows) for mask in masks]
    session = opened(file.write(path, *outputs))
    x = session.model.example_inputs(session.workload)["x"]
    for output in session.run().values():
        np.testing.assert_allclose(output, f.attention(x, x, x), atol=1e-5)


@pytest.mark.parametrize("form", ["hir", "mir", "lir"])
@pytest.mark.parametrize(
    ("name", "label"), [("blocks.{}.fc.weight", "layer{}"), ("h.{}.fc", None), ("w{}", "layer{}")]
)
def test_layers_fold_whether_labels_or_params_show_them(path, form, name, label):
    hir = opened(residual_stack(name, label).write(path, form=form)).hir
    work = [node for node in hir.nodes if node.op.label in ("gather", "linear", "relu", "add")]
    assert [node.scope for node in work] == ["", *(f"layer{i // 3}" for i in range(9)), ""]
    assert [run.layers for run in graph_picture(hir).runs.values()] == [(0, 1, 2)]


def test_constants_keep_their_values_and_types(path):
    file = RlxFile()
    scaled = file.op({"Binary": "Mul"}, [file.input("x", 3), file.constant(np.float32([0.5]))], [3])
    picked = file.op({"Gather": {"axis": 0}}, [scaled, file.constant(np.int64([2, 0]), "I64")], [2])
    tails = file.constant(np.float16([7, 7]), "F16"), file.constant(np.float64([1.5, -2]), "F64")
    file.op({"Concat": {"axis": 0}}, [picked, *tails], [6])
    output = opened(file.write(path)).run({"x": np.array([2.0, 4, 6])})["output"]
    assert output.tolist() == [3, 1, 7, 7, 1.5, -2]


def test_dynamic_dimensions_follow_the_workload_or_the_inputs(path):
    file = llama(batch=BATCH, seq=SEQ, positions=40)
    file.op({"Reshape": {"new_shape": [-1, 30]}}, [len(file.nodes) - 1], [ROWS, 30])
    assert opened(file.write(path)).workload.seq == 32
    assert opened(path, batch=2, seq=3).run()["output"].shape == (6, 30)
    assert opened(path).run({"ids": np.zeros((3, 7))})["output"].shape == (21, 30)
    with pytest.raises(StudioError, match="tables hold 40 positions, not 41"):
        opened(path, seq=41).compile()


@pytest.mark.parametrize(("past", "options"), [(6, {}), (PAST, {"past": 6})])
def test_a_decode_step_turns_its_token_to_the_end_of_the_cache(path, past, options):
    file, *outputs = decode_step(past)
    session = opened(file.write(path, *outputs, policy="Fusable"), **options)
    assert (str(session.workload), session.profile.fusion_policy()) == ("decode, past 6", "fusable")
    given, angles = session.model.example_inputs(session.workload), np.array([[6, 0.06]])
    turned = f.rope(given["x"], np.cos(angles), np.sin(angles))
    keys, got = np.concatenate([given["past_k_0"], turned], 1), session.run()
    np.testing.assert_allclose(got["output_1"], keys, atol=1e-5)
    np.testing.assert_allclose(got["output"], f.attention(turned, keys, keys), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq": 9}, "static seq of 5, not 9"),
        ({"batch": 2}, "static batch of 1, not 2"),
        ({"past": 2}, "static past of 0, not 2"),
        ({"phase": "decode"}, "graph of a prefill step"),
    ],
)
def test_a_static_dimension_cannot_be_changed(path, options, message):
    with pytest.raises(StudioError, match=message):
        opened(llama().write(path), **options)


def test_an_unknown_op_is_drawn_and_named_but_not_run(path, capsys):
    file = RlxFile()
    x = file.op({"Fft": {"inverse": False}}, [file.input("x", 2, 8)], [2, 16])
    x = file.op({"Softmax": {"axis": -1, "temperature": 2.0}}, [x], [2, 16])
    x = file.op({"Softmax": {"axis": -1, "newer_option": None}}, [x], [2, 16])
    file.op({"Activation": "Mish"}, [x], [2, 16])
    picture = file.write(path).with_suffix(".svg")
    assert main(["inspect", str(path), "--stage", "hir"]) == 0
    assert "Fft %0 : f32[2,16]" in capsys.readouterr().out
    assert main(["svg", str(path), "-o", str(picture)]) == 0
    assert ">Fft<" in picture.read_text()
    assert len(opened(path).compile().program.launches) == 4
    named = "cannot run Fft, Softmax with the attribute temperature, Activation with Mish:"
    with pytest.raises(StudioError, match=named):
        opened(path).run()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": 9}, "node 2: its id is 9"),
        ({"inputs": [0, 2]}, "node 2: 'inputs' holds 2, which is no earlier node"),
        ({"inputs": [0]}, r"node 2 \(MatMul\): missing a required argument"),
        ({"inputs": [1, 0]}, r"node 2 \(MatMul\): matmul needs"),
        ({"op": None}, "node 2: null should be a name"),
        (
            {"op": {"Narrow": {"axis": "one", "start": 0, "len": 1}}, "inputs": [0]},
            "node 2 .Narrow",
        ),
        ({"shape": {"dims": [{"Static": -1}], "dtype": "F32"}}, "node 2: .* is not a dimension"),
        ({"shape": None}, "node 2: 'shape' must be an object"),
    ],
)
def test_a_broken_file_names_itself_and_the_node(path, change, message):
    file = RlxFile()
    file.op("MatMul", [file.input("x", 2, 3), file.param("w", 3, 4)], [2, 4])
    graph = json.loads(file.write(path).read_text())
    graph["nodes"][2] |= change
    path.write_text(json.dumps(graph))
    with pytest.raises(StudioError, match=f"{re.escape(path.name)}.*{message}"):
        opened(path).run()
