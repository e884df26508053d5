"""Files from torch's exporters, against what ONNX Runtime computed for them."""

import re
from collections import Counter

import pytest

from rlx_studio import Session
from rlx_studio.models.open import open_model
from rlx_studio_numpy.interpreter import interpret
from support.graphs import assert_close, profile
from support.oracle import CASES, Case

NAMES = ["onnx_bert", "onnx_convnet", "onnx_mlp"]


def session(name, **options):
    return Session(CASES / name / "model.onnx", backend="numpy", isolate=False, **options)


def fired(compilation):
    return Counter(x.class_id for x in compilation.decisions if x.status == "fired")


@pytest.mark.parametrize("name", NAMES)
def test_on_the_reference(name):
    case, model = Case(name), open_model(CASES / name / "model.onnx")
    workload, inputs = model.bind(case.inputs)
    outputs = interpret(model.graph(workload), inputs)
    assert list(outputs) == list(case.expected)
    for key, expected in case.expected.items():
        assert_close(outputs[key], expected)


@pytest.mark.parametrize(
    "settings", [{}, {"fusion__skip": True}, {"passes__constant_folding": False}], ids=str
)
@pytest.mark.parametrize("name", NAMES)
def test_through_the_compiler(name, settings):
    case = Case(name)
    outputs = session(name, profile=profile(**settings)).run(case.inputs)
    for key, expected in case.expected.items():
        assert_close(outputs[key], expected)


@pytest.mark.parametrize("policy", ["direct", "fusable"])
def test_an_exported_bert_fuses_as_three_bert_layers(policy):
    counts = fired(session("onnx_bert").compile(profile(fusion__policy=policy)))
    wanted = dict.fromkeys(["flash_prefill", "merged_qkv", "mat_mul_bias_gelu"], 3)
    assert counts.items() >= (wanted | {"layer_norm": 7, "gemm_bias": 19}).items()


def test_softmax_is_found_where_attention_is_off():
    assert fired(session("onnx_bert").compile(profile("flash_prefill")))["softmax"] == 3


def test_spelled_out_ops_are_found():
    wanted = {"layer_norm": 2, "gemm_bias": 5, "mat_mul_bias_gelu": 2, "softmax": 1}
    assert fired(session("onnx_mlp").compile()).items() >= wanted.items()


def test_numbered_modules_become_layers():
    nodes = session("onnx_mlp").hir.nodes
    matmuls = [(node.scope, node.name) for node in nodes if node.op.label == "matmul"]
    layers = [(f"layer{index}", name) for index in (0, 1) for name in ("up", "down")]
    assert matmuls == [*layers, ("", "head")]


def test_the_default_length_fits_the_table_of_positions():
    assert str(session("onnx_bert").workload) == "input_ids [1, 32]"
    assert session("onnx_bert", batch=3, seq=5).run()["last_hidden_state"].shape == (3, 5, 52)


def test_every_exported_op_is_traced_to_a_kernel():
    compilation = session("onnx_bert").compile()
    traced = {hir for launch in compilation.program.launches for hir in launch.origin}
    computing = re.compile("matmul|softmax|layer_norm|gelu")
    assert {x.id for x in compilation.hir.nodes if computing.fullmatch(x.op.label)} <= traced
