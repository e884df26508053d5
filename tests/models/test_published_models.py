"""Configs, task heads and hub ids as publishers have them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rlx_studio import Session, StudioError
from support.graphs import assert_close, both_backends
from support.oracle import CASES, Case

OWN_CASES = Path(__file__).with_name("cases")


def opened(model, backend="numpy", **options):
    return Session(model, backend=backend, isolate=False, **options)


def changed(tmp_path, case, **changes):
    folder = shutil.copytree(CASES / case, tmp_path / case)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def assert_gives(session, folder):
    logits = session.run(dict(np.load(folder / "inputs.npz")))["logits"]
    assert_close(logits, np.load(folder / "expected.npz")["logits"])


@both_backends
@pytest.mark.parametrize("model", ["decoder_classifier/.", "granite_gguf/model.gguf"])
def test_it_gives_what_transformers_does(model, backend):
    assert_gives(opened(OWN_CASES / model, backend), OWN_CASES / model.partition("/")[0])


def test_a_classifier_scores_the_last_token_before_the_padding():
    folder = OWN_CASES / "decoder_classifier"
    ids = np.load(folder / "inputs.npz")["input_ids"][0]
    batch = np.stack([np.pad(ids, (0, 2), constant_values=x) for x in (5, 0)])
    logits = opened(folder).run({"input_ids": batch})["logits"]
    assert_close(logits[1:], np.load(folder / "expected.npz")["logits"])
    assert not np.allclose(logits[0], logits[1], atol=1e-3)


def test_an_encoder_s_lost_head_is_announced(tmp_path):
    with pytest.warns(UserWarning, match="BertForQuestionAnswering, but only its encoder is run"):
        opened(changed(tmp_path, "bert", architectures=["BertForQuestionAnswering"]))


def test_one_message_names_every_unknown_key_and_how_to_accept_them(tmp_path):
    rope = json.loads((CASES / "qwen3/config.json").read_text())["rope_parameters"] | {"warp": 2}
    folder = changed(tmp_path, "qwen3", rope_parameters=rope, lucky_number=7)
    with pytest.raises(StudioError, match=r"--ignore-keys rope_parameters\.warp,lucky_number$"):
        opened(folder)
    assert_gives(opened(folder, ignore_keys=["lucky_number", "rope_parameters.warp"]), folder)


def test_keys_that_ask_for_what_the_family_does_anyway_are_accepted(tmp_path):
    same = {"qkv_bias": False, "use_qk_norm": True, "shared_expert_intermediate_size": 0}
    assert_gives(opened(folder := changed(tmp_path, "qwen3_moe", **same)), folder)


def test_a_quantised_checkpoint_is_inspected_and_runs_only_with_random_weights(tmp_path):
    folder = changed(tmp_path, "llama", quantization_config={"quant_method": "fp8"})
    assert opened(folder).compile().program.launches
    with pytest.raises(StudioError, match=r"quantization_config is set.*--random-weights"):
        opened(folder).run()
    with pytest.warns(UserWarning, match="quantization_config is not applied"):
        assert np.isfinite(opened(folder, random_weights=True).run()["logits"]).all()


@pytest.mark.parametrize("name", ["cases/llama", "cases@v2/llama", "cases/llama@v2"])
def test_a_hub_id_takes_a_revision_and_a_subfolder(hub, name):
    hub.root = CASES.parent
    assert_gives(opened(f"owner/{name}"), Case("llama").path)
    assert ("/v2/" in hub.requests[0]) is ("@" in name)


def test_a_revision_that_the_hub_lacks_is_named(hub):
    with pytest.raises(StudioError, match="no branch, tag or commit named 'v3'"):
        opened("owner/llama@v3")
