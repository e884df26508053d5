"""Folders and hub ids that have no recipe, against `transformers`."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rlx_studio import Session, StudioError
from rlx_studio.models.open import open_model
from scripts.tiny_exports import ARCHITECTURES, tiny_model
from support.graphs import assert_close, statuses

pytestmark = pytest.mark.torch


def saved(folder, architecture, task):
    model = tiny_model(architecture, task)
    model.save_pretrained(folder)
    return model


def logits(model, inputs):
    import torch

    return model(**{name: torch.tensor(x) for name, x in inputs.items()}).logits.detach().numpy()


def opened(source, **options):
    return Session(source, backend="numpy", isolate=False, **options)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_hub_id_runs_with_its_head_and_opens_again_without_torch(hub, tmp_path, capsys):
    hub.root = tmp_path
    model = saved(tmp_path / "sentiment", "distilbert", "ForSequenceClassification")
    inputs = ARCHITECTURES["distilbert"][1]
    with opened("owner/sentiment", inputs=inputs) as session:
        assert_close(session.run()["logits"], logits(model, inputs))
        assert capsys.readouterr().err.count("Tracing sentiment for input_ids [2, 7]") == 1
        inputs = inputs | {"token_type_ids": np.zeros((2, 7), np.int64)}
        assert_close(session.run(inputs)["logits"], logits(model, inputs))
    assert sorted(hub.served) == ["config.json", "model.safetensors"]
    again = f"""
import sys, huggingface_hub.constants, rlx_studio
huggingface_hub.constants.HF_HUB_CACHE = {str(tmp_path / "cache")!r}
huggingface_hub.constants.HF_HUB_OFFLINE = True
rlx_studio.Session("owner/sentiment", backend="numpy", isolate=False, batch=2, seq=7).run()
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", again], check=True)


def test_an_encoder_and_a_decoder_keep_their_own_layers_and_lengths(tmp_path):
    model = saved(tmp_path, "whisper", "ForSpeechSeq2Seq")
    with opened(tmp_path, batch=2, dims={"decoder_sequence_length": 3}) as session:
        inputs = session.model.example_inputs(session.workload)
        shapes = {name: x.shape for name, x in inputs.items()}
        assert shapes == {"input_features": (2, 8, 24), "decoder_input_ids": (2, 3)}
        assert_close(session.run()["logits"], logits(model, inputs))
        decisions = session.compile().decisions
        assert [x.scope for x in decisions if x.class_id == "flash_prefill"] == [
            *(f"encoder/layer{i}/self_attn" for i in (0, 1)),
            *(f"decoder/layer{i}/{x}_attn" for i in (0, 1) for x in ("self", "encoder")),
        ]
        for options, message in [
            ({"shapes": {"input_features": (1, 8, 20)}}, r"\[1, 8, 20\], not \[batch_size, 8, 24"),
            ({"shapes": {"input_feature": (1, 8, 24)}}, "did you mean 'input_features'"),
            ({"dims": {"frames": 3}}, "axis 'frames'"),
            ({"dims": {"batch_size": 3}, "batch": 2}, "a batch of 3, not 2"),
            ({"phase": "decode"}, "exported without a cache"),
        ]:
            with pytest.raises(StudioError, match=message):
                session.use_workload(**options)
        with pytest.raises(StudioError, match="without a cache, so it cannot generate"):
            session.generate([1])


def test_bart_classifies_at_each_row_s_last_end_token(tmp_path):
    model = saved(tmp_path, "bart", "ForSequenceClassification")
    ids = np.array([[0, 9, 2, 7, 8, 2], [0, 2, 5, 2, 1, 1]])
    inputs = {"input_ids": ids, "attention_mask": (ids != 1).astype(np.int64)}
    with opened(tmp_path, inputs=inputs) as session:
        outputs = session.run()
        assert list(outputs) == ["logits", "encoder_last_hidden_state"]
        assert_close(outputs["logits"], logits(model, inputs))
        assert statuses(session.compile(), "flash_prefill") == ["fired"] * 6


def test_a_missing_head_is_never_made_up(tmp_path):
    saved(tmp_path, "distilbert", "")
    edit_config(tmp_path, architectures=["DistilBertForSequenceClassification"])
    with pytest.raises(StudioError, match=r"lacks 4 of its weights, first 'classifier\.bias'"):
        opened(tmp_path)


class Touching:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_neither_a_pickle_nor_a_repository_s_code_runs(tmp_path):
    witness, folder = tmp_path / "ran", tmp_path / "model"
    saved(folder, "distilbert", "")
    (folder / "own.py").write_text(f"open({str(witness)!r}, 'w')")
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Touching(witness)))
    edit_config(folder, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    assert open_model(folder).family == "pytorch"
    (folder / "model.safetensors").unlink()
    with pytest.raises(StudioError, match="Studio reads no other weights"):
        open_model(folder)
    edit_config(folder, model_type="own")
    with pytest.raises(StudioError, match="never runs a repository's code"):
        open_model(folder)
    assert not witness.exists()
