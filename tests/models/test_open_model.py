"""Configs, checkpoints and hub ids as people have them, good and bad."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rlx_studio.errors import StudioError
from rlx_studio.ir.leaves import Param
from rlx_studio.models.open import open_model, samples
from rlx_studio_numpy.interpreter import interpret
from support.graphs import assert_close
from support.oracle import CASES

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def copy(tmp_path):
    """A case's folder, with its config changed and its tensors passed through a function."""

    def copy(case, tensors=None, **changes):
        folder = shutil.copytree(CASES / case, tmp_path / "mon modèle")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        if tensors:
            save_file(tensors(load_file(CASES / case / "model.safetensors")), weights_in(folder))
        return folder

    return copy


def weights_in(folder):
    return folder / "model.safetensors"


def weights_of(model):
    nodes = model.graph(model.workload()).nodes
    return {node.op.weight.name: node.op.weight for node in nodes if isinstance(node.op, Param)}


def check(source):
    model = open_model(source)
    model.check_weights(model.graph(model.workload()))


def assert_matches(source, case):
    model = open_model(source)
    workload, inputs = model.bind(np.load(CASES / case / "inputs.npz"))
    outputs = interpret(model.graph(workload), inputs)
    for name, expected in np.load(CASES / case / "expected.npz").items():
        assert_close(outputs[name], expected, 1e-5)


@pytest.mark.parametrize("sample", samples(), ids=lambda sample: sample.name)
def test_samples_build_on_random_weights(sample):
    model = open_model(sample.name)
    assert model.name == sample.name and model.random_weights and model.tokenizer() is None
    outputs = model.graph(model.workload()).output_names
    if model.generates or model.plan():
        assert outputs == ("logits",)
    elif model.family == "bert":
        assert outputs == ("last_hidden_state", "pooler_output")


def test_the_default_is_the_first_sample():
    assert open_model(None).name == samples()[0].name


@pytest.mark.parametrize(("case", "key"), [("llama", "rope_type"), ("llama_options", "type")])
def test_old_spelling_of_rope(copy, case, key):
    rope = json.loads((CASES / case / "config.json").read_text())["rope_parameters"]
    theta, rope[key] = rope.pop("rope_theta"), rope.pop("rope_type")
    assert_matches(copy(case, rope_parameters=None, rope_theta=theta, rope_scaling=rope), case)


def test_bert_under_a_head_with_old_names(copy):
    def old(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    assert_matches(copy("bert", lambda tensors: {old(k): v for k, v in tensors.items()}), "bert")


def test_bert_without_a_pooler(copy):
    folder = copy("bert", lambda tensors: {k: v for k, v in tensors.items() if "pooler" not in k})
    model = open_model(folder)
    assert model.graph(model.workload()).output_names == ("last_hidden_state",)


def test_weights_load_in_their_stored_format(copy):
    folder = copy("llama", lambda tensors: {k: v.astype(np.float16) for k, v in tensors.items()})
    loaded = weights_of(open_model(folder))[UP].load()
    np.testing.assert_array_equal(loaded, load_file(weights_in(folder))[UP], strict=True)


def test_weights_pickle_small_and_differ_once_saved_again(copy):
    folder = copy("llama")
    before = weights_of(open_model(folder))[UP]
    assert len(pickle.dumps(before)) < 1000
    assert {pickle.loads(pickle.dumps(before))} == {weights_of(open_model(folder))[UP]}
    doubled = {name: 2 * array for name, array in load_file(weights_in(folder)).items()}
    save_file(doubled, weights_in(folder))
    after = weights_of(open_model(folder))[UP]
    assert after != before
    np.testing.assert_array_equal(after.load(), doubled[UP])


def test_a_config_alone_has_random_weights(tmp_path):
    shutil.copy(CASES / "llama" / "config.json", tmp_path)
    assert open_model(tmp_path).random_weights
    assert open_model(CASES / "llama" / "config.json").random_weights
    assert not open_model(CASES / "llama").random_weights


def test_unreadable_weights_never_become_random(copy):
    folder = copy("llama")
    weights_in(folder).rename(folder / "pytorch_model.bin")
    with pytest.raises(StudioError, match="reads no other weights"):
        check(folder)


def test_tokenizer_and_stop_tokens(copy):
    folder = copy("llama")
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 3, "content": "<|end|>", "special": True, **flags}],
        "truncation": {"max_length": 1, "strategy": "LongestFirst", "stride": 0},
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "generation_config.json").write_text('{"eos_token_id": [3, 5]}')
    model = open_model(folder)
    assert model.tokenizer().encode("ab<|end|>b").ids == [2, 3, 1]
    assert model.stop_tokens == {2, 3, 5}


@pytest.mark.parametrize("case", ["llama", "bert"])
def test_a_hub_model_fetches_its_weights_only_to_run(hub, case):
    assert weights_of(open_model(f"owner/{case}"))
    assert hub.served == ["config.json"]
    assert_matches(f"owner/{case}", case)
    assert hub.served.count("model.safetensors") == 1


def test_a_head_that_only_the_download_shows_is_never_passed_over(hub, copy, tmp_path):
    copy("mistral", tie_word_embeddings=True).rename(tmp_path / "tied")
    hub.root = tmp_path
    with pytest.raises(StudioError, match=r"need their lm_head\.weight; open the model again"):
        check("owner/tied")
    with pytest.warns(UserWarning, match="the stored head is used"):
        assert_matches("owner/tied", "mistral")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("./nowhere", "no such file or folder: ./nowhere"),
        ("/no/such/folder", "no such file or folder"),
        ("model/config.json", "no such file or folder"),
        (Path("cases/llama"), "no such file or folder"),
        ("tiny-lama", "did you mean 'tiny-llama'"),
        (CASES, "has no config.json"),
        (CASES / "llama" / "model.safetensors", "name a model's folder"),
    ],
)
def test_bad_names_never_reach_the_hub(hub, source, message):
    with pytest.raises(StudioError, match=message):
        open_model(source)
    assert not hub.requests


def test_a_family_with_no_recipe_says_what_to_install(copy, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(StudioError, match=r"config.json: model_type.*install 'rlx-studio\[torch"):
        open_model(copy("llama", model_type="mamba"))


@pytest.mark.parametrize(
    ("case", "key", "value"),
    [
        ("llama", "architectures", ["LlamaForTokenClassification"]),
        ("llama", "rope_parameters", {"rope_type": "dynamic", "factor": 4}),
        ("llama", "rope_scaling", {"factor": 4}),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "rope_interleaved", True),
        ("llama", "hidden_act", "mish"),
        ("llama", "hidden_size", None),
        ("llama", "hidden_size", "48"),
        ("llama", "head_dim", 7),
        ("llama", "num_key_value_heads", 3),
        ("llama", "num_hidden_layers", 10**9),
        ("llama", "rms_norm_eps", float("nan")),
        ("llama", "tie_word_embeddings", "false"),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "hidden_size", 40),
    ],
)
def test_a_bad_config_value_is_named(copy, case, key, value):
    with pytest.raises(StudioError, match=f"config.json: {key}"):
        open_model(copy(case, **{key: value}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {k: v for k, v in t.items() if k != UP}, f"safetensors has no tensor '{UP}'"),
        (lambda t: t | {UP: t[UP][1:]}, rf"'{UP}' in .*safetensors has shape \[98, 48\].*\[99, 48"),
        (lambda t: t | {UP: t[UP].astype(np.int8)}, f"'{UP}' in .* is I8"),
    ],
)
def test_a_bad_tensor_is_named(copy, change, message):
    with pytest.raises(StudioError, match=message):
        check(copy("llama", change))
