"""`quality`, and the `--text` of `tune` and `check`, on tiny checkpoints."""

import hashlib
import json
import re
import shlex
import tracemalloc
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rlx_studio import CompileProfile
from rlx_studio.lab.quality import scorer
from support.readers import PROSE, blocky_llama, reading_case, token_ids

NUMPY = "--backend", "numpy"
Q4_0 = "--set", "storage.weights=q4_0"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "text.txt").write_text(PROSE)
    return blocky_llama(tmp_path / "model")


@pytest.fixture
def quality(cli, model):
    return lambda *more: cli("quality", model, "--text", "text.txt", "--json", *NUMPY, *more)


def rounded_copy(model, folder):
    """The checkpoint with each matrix put through Q4_0 by the `gguf` package."""
    kind, tensors = gguf.GGMLQuantizationType.Q4_0, load_file(model / "model.safetensors")
    for name in (name for name, values in tensors.items() if values.ndim == 2):
        tensors[name] = gguf.dequantize(gguf.quantize(tensors[name], kind), kind)
    save_file(tensors, blocky_llama(folder) / "model.safetensors")
    return folder


def assert_figures(found, logits_of, model):
    windows = token_ids(PROSE)[: len(PROSE) // 3 * 3].reshape(3, -1)
    exact, rounded = (
        x - np.logaddexp.reduce(x, axis=-1, keepdims=True)
        for folder in (model, rounded_copy(model, model.parent / "rounded"))
        for x in [logits_of(folder, windows)[:, :-1].astype(np.float64)]
    )
    losses = [-np.take_along_axis(x, windows[:, 1:, None], -1).mean() for x in (rounded, exact)]
    expected = {
        "kl": (np.exp(exact) * (exact - rounded)).sum(-1).mean(),
        "top1": (exact.argmax(-1) == rounded.argmax(-1)).mean(),
        "perplexity": np.exp(losses[0]),
        "reference_perplexity": np.exp(losses[1]),
    }
    for name, value in expected.items():
        assert found[name] == pytest.approx(value, rel=1e-3)
        assert found[f"{name}_interval"][0] < value < found[f"{name}_interval"][1]
    assert (found["windows"], found["window"]) == windows.shape


def test_the_device_agrees_with_uncached_runs_of_a_rounded_checkpoint(cli, model):
    def logits_of(folder, windows):
        np.savez("in.npz", input_ids=windows)
        assert cli("run", folder, "--inputs", "in.npz", "--out", "out.npz", *NUMPY).status == 0
        return np.load("out.npz")["logits"]

    found = cli("quality", model, "--text", "text.txt", "--json", *Q4_0).json
    assert_figures(found, logits_of, model)
    values = sum(x.size for x in load_file(model / "model.safetensors").values() if x.ndim == 2)
    assert found["formats"]["q4_0"] == values // 32 * 18


@pytest.mark.torch
def test_it_agrees_with_transformers(quality, model):
    import torch
    from transformers import AutoModelForCausalLM

    def logits_of(folder, windows):
        theirs = AutoModelForCausalLM.from_pretrained(folder)
        return theirs(torch.from_numpy(windows)).logits.detach().numpy()

    assert_figures(quality(*Q4_0).json, logits_of, model)


def test_an_int8_cache_shows_in_decode(quality):
    exact, packed = quality().json, quality("--on", "KvCacheQuant").json
    assert exact["kl"] < 1e-6
    assert packed["decode_kl"] > 20 * exact["decode_kl"]


def test_a_decoder_s_inputs_go_through_its_cache(cli, model):
    np.savez("in.npz", input_ids=[[1, 5, 3, 2, 7, 4]])
    command = "quality", model, "--inputs", "in.npz", "--json", *NUMPY
    exact, packed = (cli(*command, *x).json["outputs"] for x in ((), ("--on", "KvCacheQuant")))
    assert exact[0]["error"] < 1e-5 < packed[0]["error"]


@pytest.mark.parametrize("case", ["gpt2", "qwen3_5_text"])
def test_decode_carries_on_from_prefill_in_other_families(cli, model, case):
    folder = reading_case(case, model.parent)
    found = cli("quality", folder, "--text", "text.txt", "--tokens", 64, "--json", *NUMPY).json
    assert found["decode_kl"] < 1e-6


def test_max_kl_makes_it_a_check(quality):
    kl = quality(*Q4_0).json["kl"]
    assert quality(*Q4_0, "--max-kl", 1.1 * kl).json["passed"]
    failed = quality(*Q4_0, "--max-kl", 0.9 * kl)
    assert (failed.status, json.loads(failed.out)["passed"]) == (1, False)


def test_a_text_saved_on_windows_is_the_same_text(quality):
    clean = quality().json
    Path("text.txt").write_bytes(PROSE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert quality().json == clean


def test_the_reference_is_cached_until_the_checkpoint_changes(quality, model, monkeypatch):
    computed, compact = [], scorer.compact
    monkeypatch.setattr(scorer, "compact", lambda x: computed.append(x) or compact(x))
    first = quality().json
    assert quality(*Q4_0).json["reference_perplexity"] == first["reference_perplexity"]
    assert len(computed) == 3
    rounded_copy(model, model)
    assert quality().json["reference_perplexity"] != first["reference_perplexity"]


@pytest.mark.exhaustive
def test_memory_does_not_follow_the_text(quality):
    def peak(copies):
        Path("text.txt").write_text(PROSE * copies)
        tracemalloc.start()
        assert quality().json["windows"] > 2 * copies
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    quality()
    short = peak(4)
    assert peak(20) < 1.5 * short


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "text.txt is empty"),
        (b"a few words", "too short to judge: it has 11 of the 32 tokens"),
        (b"caf\xe9 " * 40, "not UTF-8"),
    ],
)
def test_a_text_that_cannot_be_judged(quality, content, message):
    Path("text.txt").write_bytes(content)
    status, out, err = quality()
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_model_that_cannot_be_judged(cli, quality, cases):
    assert "has random weights" in quality("--random-weights").err
    for case, message in (("llama", "has no tokenizer"), ("bert", "give it --inputs")):
        assert message in cli("quality", cases / case, "--text", "text.txt", *NUMPY).err


def test_inputs_give_the_error_and_the_cosine_of_each_output(cli, cases):
    given = cases / "bert", "--inputs", cases / "bert" / "inputs.npz", *NUMPY
    lossy = "--set", "precision.compute=bf16"
    assert cli("run", *given, *lossy, "--out", "out.npz").status == 0
    first = cli("quality", *given, *lossy, "--json").json["outputs"][0]
    assert cli("run", *given, "--out", "exact.npz").status == 0
    a, b = (np.load(x)[first["name"]].astype(float).ravel() for x in ("out.npz", "exact.npz"))
    assert first["error"] == pytest.approx(np.abs(a - b).max() / np.abs(b).max(), rel=0.01)
    assert 1 - first["cosine"] == pytest.approx(1 - a @ b / np.sqrt((a @ a) * (b @ b)), rel=0.01)


def tune(cli, model, *more):
    return cli("tune", model, "--text", "text.txt", "-o", "mix.rlx.toml", *NUMPY, *more)


def test_a_tuned_mix_spends_its_bits_where_they_matter_and_is_held_to_its_bound(cli, model):
    Path("text.txt").write_text(text := PROSE + PROSE[::-1])
    tuned = tune(cli, model, "--max-kl", 0.002, "--objective", "size", "--budget", 600)
    assert "chosen" in tuned.out, tuned.err
    profile = CompileProfile.from_toml_path("mix.rlx.toml")
    record, formats = profile.text_evidence, dict(profile.mix.formats)
    assert record.sha256 == hashlib.sha256(text.encode()).hexdigest()
    assert 0.0005 < record.kl[0] <= 0.002
    assert all(window % 2 for window in record.unseen)
    assert formats.get("layer1/mlp/up_proj", formats["*"]) == "q4_0"
    assert formats.get("layer0/self_attn/v_proj", formats["*"]) in ("q8_0", "q5_1")

    check = "check", "mix.rlx.toml", model, "--text", "text.txt", *NUMPY
    assert f"the KL is {record.kl[0]:.3g} on the unseen part" in cli(*check).out
    assert "on the unseen part" in cli(*check, "--target", "webgpu").out
    spoilt = cli(*check, "--set", "storage.weights@*=q4_0")
    assert (spoilt.status, "✗ text" in spoilt.out) == (1, True)
    Path("text.txt").write_text(PROSE)
    assert "not the text that it was tuned on" in cli(*check).out
    assert cli("report", model, "--profile", "mix.rlx.toml", "-o", "r.html", *NUMPY).status == 0
    assert "that the search did not see" in Path("r.html").read_text("utf-8")


def test_tuning_for_time_takes_only_the_formats_that_are_faster(cli, model, monkeypatch):
    def gain_ms(context, profile, baseline):
        return float(any(x.format == "q5_0" for x in profile.mix.formats))

    monkeypatch.setattr("rlx_studio.lab.quality.savings.gain_ms", gain_ms)
    assert tune(cli, model, "--max-kl", 0.002, "--budget", 600, "--json").json["improved"]
    mix = CompileProfile.from_toml_path("mix.rlx.toml").mix
    assert {x.format for x in mix.formats} == {"q5_0", "as_loaded"}


@pytest.mark.parametrize(("bound", "kept"), [(0.05, "int8"), (1e-5, "f32")])
def test_faster_arithmetic_is_kept_only_within_the_bound(cli, model, monkeypatch, bound, kept):
    def gain_ms(context, profile, baseline):
        return float(profile.arithmetic.matmul == "int8")

    monkeypatch.setattr("rlx_studio.lab.quality.savings.gain_ms", gain_ms)
    assert tune(cli, model, "--max-kl", bound, "--budget", 600).status == 0
    assert CompileProfile.from_toml_path("mix.rlx.toml").arithmetic.matmul == kept


def test_options_that_do_not_go_together(cli, model):
    assert "needs both --text and --max-kl" in tune(cli, model).err
    assert "must be a number above 0" in tune(cli, model, "--max-kl", 0).err
    assert "records no bound" in cli("check", "default", model, "--text", "text.txt", *NUMPY).err


def test_the_options_for_llama_cpp_give_each_tensor_one_type(cli):
    settings = "=q5_0", "@*/down_proj=q4_k", "@layer1/*=q8_0", "@lm_head=q4_1", "@*/router=f16"
    edits = [word for x in settings for word in ("--set", f"storage.weights{x}")]
    exported = cli("profile", "export", "default", "--for", "llama.cpp", *edits)
    words = shlex.split(exported.out)
    assert words[:2] == ["--output-tensor-type", "q4_1"]
    rules = [word.split("=") for word in words[3::2]]
    expected = {"1.ffn_down": "q8_0", "11.ffn_down": "q4_k", "21.attn_q": "q5_0"}
    for name, kind in expected.items():
        assert [x for pattern, x in rules if re.search(pattern, f"blk.{name}.weight")] == [kind]
    assert "*/router: only the weights of a dense decoder" in exported.err
    assert "The K formats" in exported.err
