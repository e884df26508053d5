"""The steps that a model builds, and the arrays that it takes."""

import json
from pathlib import Path

import numpy as np
import pytest

from rlx_studio.errors import StudioError
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.shape import Shape
from rlx_studio.ir.leaves import Param, State
from rlx_studio.models.model import Workload, bucket
from rlx_studio.models.open import open_model
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio_numpy.interpreter import interpret

CASES = Path(__file__).parents[1] / "oracle" / "cases"
IDS = np.array([[1, 2, 3]])


def test_buckets():
    assert [bucket(n) for n in (1, 256, 257, 512, 513)] == [256, 256, 512, 512, 1024]


@pytest.mark.parametrize(
    ("case", "request_", "text", "capacity", "preset"),
    [
        ("llama", {}, "decode, past 128", 256, "llama32_decode"),
        ("llama", {"past": 256, "batch": 2}, "decode, batch 2, past 256", 512, "llama32_decode"),
        ("llama", {"phase": "prefill"}, "prefill, 128 tokens", 256, "llama32_prefill"),
        ("llama", {"seq": 9, "past": 250}, "prefill, 9 tokens, past 250", 512, "llama32_prefill"),
        ("bert", {}, "prefill, 51 tokens", 0, "encoder"),
    ],
)
def test_defaults(case, request_, text, capacity, preset):
    model = open_model(CASES / case)
    workload = model.workload(**request_)
    assert (str(workload), workload.capacity) == (text, capacity)
    assert model.profile(workload) == CompileProfile.preset(preset)
    assert model.preset(workload) == preset


@pytest.mark.parametrize(
    ("case", "request_", "message"),
    [
        ("llama", {"phase": "decod"}, "did you mean 'decode'"),
        ("llama", {"phase": "decode", "seq": 4}, "one token"),
        ("llama", {"batch": 0}, "batch must be"),
        ("llama", {"past": -1}, "past must be"),
        ("bert", {"phase": "decode"}, "no decode phase"),
        ("bert", {"seq": 52}, "at most 51 tokens"),
    ],
)
def test_bad_requests(case, request_, message):
    with pytest.raises(StudioError, match=message):
        open_model(CASES / case).workload(**request_)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'input_ids' is missing"),
        ({"input_ids": IDS, "attention_mas": IDS}, "did you mean 'attention_mask'"),
        ({"input_ids": IDS[0]}, r"'input_ids' has shape \[3\]"),
        ({"input_ids": IDS + 2**32}, "'input_ids' holds 4294967297"),
        ({"input_ids": -IDS}, "'input_ids' holds -1"),
        ({"input_ids": IDS / 2}, "'input_ids' holds 0.5"),
        ({"input_ids": IDS.astype(str)}, "'input_ids' must hold real numbers"),
        ({"input_ids": IDS, "attention_mask": np.ones((1, 4))}, "'attention_mask' has shape"),
        ({"input_ids": IDS, "attention_mask": np.array([[0, 0, -1e4]])}, "only 0 and 1"),
    ],
)
@pytest.mark.parametrize("case", ["llama", "bert"])
def test_bad_inputs(case, inputs, message):
    with pytest.raises(StudioError, match=message):
        open_model(CASES / case).bind(inputs)


def test_optional_inputs_are_filled_in():
    workload, inputs = open_model(CASES / "bert").bind({"input_ids": IDS})
    assert workload == Workload("prefill", 1, 3)
    assert {name: (array.dtype, array.tolist()) for name, array in inputs.items()} == {
        "input_ids": (np.int32, [[1, 2, 3]]),
        "attention_mask": (np.float32, [[1, 1, 1]]),
        "token_type_ids": (np.int32, [[0, 0, 0]]),
    }


def test_example_inputs_are_valid_and_repeat():
    model = open_model(CASES / "bert")
    workload = model.workload(batch=2)
    examples = model.example_inputs(workload)
    assert examples["attention_mask"].all() and examples["input_ids"].max() > 100
    np.testing.assert_equal(model.bind(examples), (workload, model.example_inputs(workload)))


@pytest.mark.parametrize("name", ["tiny-llama", "minilm-l6"])
def test_layers_are_identical_node_for_node(name):
    model = open_model(name)
    nodes = model.graph(model.workload()).nodes

    def structure(layer):
        inside = [node for node in nodes if node.scope.partition("/")[0] == layer]
        first = inside[0].id
        assert [node.id for node in inside] == list(range(first, first + len(inside)))
        return [
            (
                type(node.op) if isinstance(node.op, Param | State) else node.op,
                [x - first if x >= first - 1 else f"%{x}" for x in node.inputs],
                (node.scope.removeprefix(layer), node.name, node.type),
            )
            for node in inside
        ]

    assert structure("layer0") == structure("layer1") == structure("layer3")


def test_random_weights_keep_a_deep_model_well_conditioned(tmp_path):
    config = json.loads((CASES / "llama" / "config.json").read_text())
    deep = config | {"num_hidden_layers": 30, "rms_norm_eps": 1e-5}
    (tmp_path / "config.json").write_text(json.dumps(deep))
    model = open_model(tmp_path)
    workload, inputs = model.bind({"input_ids": IDS})
    single, double = (
        interpret(model.graph(workload), inputs, floats=floats)["logits"]
        for floats in (np.float32, np.float64)
    )
    assert 0.5 < double.std() < 2
    assert np.abs(single - double).max() < 1e-5 * np.abs(double).max()


def test_a_flow_is_a_model_with_its_own_shapes_and_profile():
    flow = ModelFlow("lookup").input("ids", Shape([1, 3])).profile_decode()
    model = open_model(flow.embed("table", vocab_size=3, hidden_size=2))
    workload = model.workload()
    assert model.random_weights and not model.generates
    assert model.profile(workload) == CompileProfile.llama32_decode()
    assert set(model.example_inputs(workload)["ids"].flat) <= {0, 1, 2}
    with pytest.raises(StudioError, match="ids from 0 to 2"):
        model.bind({"ids": IDS})
    with pytest.raises(StudioError, match="built for one workload"):
        model.workload(seq=8)
