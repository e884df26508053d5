"""`run.py`, against what transformers and ONNX Runtime computed."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from rlx_studio import CompileProfile, Session, StudioError
from rlx_studio.bundle import shards
from rlx_studio.bundle.runners import run
from rlx_studio.lab.measured import Measured
from rlx_studio.lab.numerics.sample import ROUNDED
from rlx_studio.profile.targets import NamedTarget, find_target
from rlx_studio_wgpu.runtime.adapters import choose_adapter
from support.bundles import (
    MODELS,
    NO_ADAPTER,
    STORED,
    bundle_of,
    bundle_of_a_square,
    bundle_of_model,
    bundle_with_f16_operands,
    inputs_and_outputs,
    is_decoder,
    on_each_target,
    prompt_of,
    run_bare,
    stored_logits,
    zero_half_of,
)
from support.graphs import assert_close
from support.onnx_text import write
from support.oracle import CASES, Case
from support.readers import PROSE, blocky_llama, token_ids


def here(**changes):
    """A software adapter compiles its own target's kernels much sooner than a GPU's."""
    return NamedTarget("here", replace(choose_adapter(None)[0].target, **changes))


def loaded(folder):
    return closing(run.load(folder, choose_adapter(None)[1]))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return bundle_of("llama", tmp_path_factory.mktemp("bundles") / "llama", target=here())


@pytest.fixture
def copy(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "copy")


def check_without_studio(name, target, tmp_path):
    case, folder = Case(name), bundle_of(name, tmp_path / "bundle", target=target)
    inputs, expected = inputs_and_outputs(case)
    if is_decoder(case):
        tokens = ",".join(map(str, prompt_of(case)))
        result = run_bare(folder, "--tokens", tokens, "--max-new", 8)
        assert result.stdout.strip() == ",".join(map(str, case.facts["greedy_tokens"])), result
    np.savez(tmp_path / "in.npz", **inputs)
    result = run_bare(folder, "--inputs", tmp_path / "in.npz", "--out", tmp_path / "out.npz")
    assert (result.returncode, result.stderr) == (0, "")
    outputs = np.load(tmp_path / "out.npz")
    assert outputs.keys() == expected.keys()
    for key, values in expected.items():
        assert_close(outputs[key], values)


def test_a_bundle_runs_without_studio(tmp_path):
    check_without_studio("onnx_mlp", "webgpu", tmp_path)


@pytest.mark.browser
@on_each_target(MODELS[:-1])
def test_what_runs_in_the_browser_runs_in_python(name, target, tmp_path):
    check_without_studio(name, target, tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", sorted({x.name for x in CASES.iterdir()} - {*MODELS, "phi3_long"}))
def test_every_other_family_runs_too(name, tmp_path):
    inputs, expected = inputs_and_outputs(Case(name))
    if name == "roberta":
        inputs["token_type_ids"] = np.zeros_like(inputs["input_ids"])
    context = {"context": inputs["input_ids"].size} if is_decoder(Case(name)) else {}
    with loaded(bundle_of(name, tmp_path / "bundle", target=here(), **context)) as model:
        outputs = model.run(inputs)
    for key, values in expected.items():
        assert_close(outputs[key], values)


def test_long_rope_is_bundled_only_within_its_original_context(tmp_path):
    with pytest.raises(StudioError, match="the context must be at most 3"):
        bundle_of("phi3_long", tmp_path / "bundle", context=4)
    folder = bundle_of("phi3_long", tmp_path / "bundle", context=None)
    assert json.loads((folder / "manifest.json").read_text())["decoder"]["context"] == 3


def test_a_bundle_of_the_first_format_still_runs():
    tokens = [*range(8)] * 8 + [3, 1, 4]
    with loaded(STORED) as model:
        assert (model.run({"input_ids": [tokens]})["logits"] == stored_logits(tokens)).all()
        assert model.check() == 0
    assert find_target(STORED / "measured.json").target.binding_bytes == 1 << 30
    measured = Measured.read(STORED / "measured.json")
    assert measured.target.target.binding_bytes == 512
    assert [len(x.measurement.launch_ms) for x in measured.steps] == [5, 5]


def test_a_prompt_of_any_length_gives_its_last_logits(llama):
    case = Case("llama")
    with loaded(llama) as model:
        for length in (63, 1, 6, 7, 8, 14):
            (logits,) = model.run({"input_ids": case.inputs["input_ids"][:1, :length]}).values()
            assert_close(logits[0, 0], case.expected["logits"][0, length - 1])
        tokens = case.facts["greedy_tokens"]
        assert model.generate(prompt_of(case), 8) == tokens
        assert model.generate(prompt_of(case), 8, stop=[tokens[2]]) == tokens[:3]
        assert 0 < model.check() < model.manifest["sample"]["bound"]


def test_weights_in_many_shards_and_cut_to_fit_a_binding(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 5000)
    monkeypatch.setattr(run, "BYTES_PER_THREAD", 20)
    case, on = Case("llama_gguf_q8_0"), here(binding_bytes=8192, dialect="standard")
    folder = bundle_of("llama_gguf_q8_0", tmp_path / "bundle", target=on, context=40, chunk=33)
    with loaded(folder) as model:
        assert len(model.manifest["shards"]) > 10
        logits = model.run({"input_ids": case.inputs["input_ids"][:1]})["logits"]
    assert_close(logits[0, 0], case.expected["logits"][0, -1])


def test_the_sample_has_the_profile_s_roundings_and_the_device_draws_as_studio_does(tmp_path):
    profile = CompileProfile().with_setting("precision.compute", "f16")
    profile = profile.with_setting("sampling.temperature", 1.5)
    with loaded(bundle_of("llama", tmp_path / "bundle", profile, target=here())) as model:
        assert model.check() < 1e-5
        drawn = model.generate(prompt_of(Case("llama")), 8)
    with Session(Case("llama").model, profile=profile, backend="numpy", isolate=False) as session:
        assert drawn == session.generate(prompt_of(Case("llama")), 8).tokens
    assert drawn != Case("llama").facts["greedy_tokens"]


def test_weights_in_a_format_for_each_scope(tmp_path):
    model, tokens = blocky_llama(tmp_path / "model"), token_ids(PROSE[:35])[None]
    mix = ("storage.weights", "q8_0"), ("storage.weights@*mlp*", "q4_0")
    with loaded(bundle_of_model(model, tmp_path / "bundle", *mix)) as bundled:
        sizes = {
            x["name"].split(".")[-2]: x["bytes"]
            for x in bundled.manifest["buffers"]
            if "proj." in x["name"]
        }
        logits = bundled.run({"input_ids": tokens})["logits"]
    assert (sizes["q_proj"], sizes["up_proj"]) == (64 * 64 // 32 * 34, 64 * 256 // 32 * 18)
    with Session(model, profile=tmp_path / "bundle" / "profile.rlx.toml", **NO_ADAPTER) as session:
        assert_close(logits[0, 0], session.run({"input_ids": tokens})["logits"][0, -1])


def test_an_operand_past_f16_s_range_is_named(tmp_path):
    with loaded(bundle_with_f16_operands(tmp_path / "bundle")) as model:
        assert 0 < model.check() < 1e-2
        with pytest.raises(run.BundleError, match="beyond f16's range"):
            model.run({"x": np.eye(8, 16) * 7e4})


def test_an_onnx_file_s_fixed_inputs_and_wide_integers_are_checked(tmp_path):
    with loaded(bundle_of_a_square(tmp_path / "bundle")) as model:
        for fixed in ({}, {"rows": [1], "idle": [7, 7]}):
            outputs = model.run({"x": [3, -4, 5], **fixed})
            assert {name: list(x) for name, x in outputs.items()} == {"y": [9, 16, 25]}
        with pytest.raises(run.BundleError, match="compiled for input 'rows' to be"):
            model.run({"x": [3, -4, 5], "rows": [2]})
        with pytest.raises(run.BundleError, match="an integer there reaches 2"):
            model.run({"x": [3, 70_000, 5]})


def test_negative_ids_are_held_to_their_table_and_an_empty_output_is_left_out(tmp_path):
    stored = {"table": np.eye(5, dtype=np.float32), "zero": np.array([0])}
    body = "y = Gather(table, ids) none = Slice(y, zero, zero)"
    file = write(tmp_path / "m.onnx", body, "int64[2] ids", stored, "y, none")
    with loaded(bundle_of_model(file, tmp_path / "b", inputs={"ids": [-1, 2]})) as model:
        outputs = model.run({"ids": [-5, 4]})
        assert list(outputs) == ["y"] and (outputs["y"] == stored["table"][[-5, 4]]).all()
        for ids in [-6, 0], [0, 5]:
            with pytest.raises(run.BundleError, match="must hold ids from -5 to 4"):
                model.run({"ids": ids})


@pytest.mark.torch
def test_a_pytorch_module(tmp_path):
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Linear(6, 9), torch.nn.GELU(), torch.nn.LayerNorm(9)
    module, example, other = torch.nn.Sequential(*layers).eval(), *torch.randn(2, 5, 6)
    with Session(module, example_inputs=(example,), **NO_ADAPTER) as session:
        session.bundle(tmp_path / "bundle", target=here()).result()
    with loaded(tmp_path / "bundle") as model:
        assert model.check() < 1e-4
        (output,) = model.run({"input": other.numpy()}).values()
    assert_close(output, module(other).detach().numpy())


def test_bad_inputs_are_named(llama):
    with loaded(llama) as model:
        for inputs, cause in [
            ({"ids": [[1]]}, r"must be \['input_ids'\], not \['ids'\]"),
            ({"input_ids": [1, 2]}, r"has shape \[2\], not \[1, tokens\]"),
            ({"input_ids": [[]]}, "the prompt is empty"),
            ({"input_ids": [[77]]}, "ids from 0 to 76"),
            ({"input_ids": [[1.5]]}, "whole numbers"),
            ({"input_ids": [[1] * 81]}, "past the bundle's context of 80"),
        ]:
            with pytest.raises(run.BundleError, match=cause):
                model.run(inputs)
        with pytest.raises(run.BundleError, match="78 tokens and 4 more is past"):
            model.generate([1] * 78, 4)
        assert len(model.generate([1] * 78, 3)) == 3
        with pytest.raises(run.BundleError, match=r"has shape \[1, 2\], not \[1, 7\]"):
            model.programs["prefill"].step({"input_ids": [[1, 2]]})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bundle_format": 2}, "has format 2, and this runner reads 1"),
        ({"requires": {"features": ["warp-drive"], "limits": {}}}, "lacks the feature warp-drive"),
        ({"requires": {"features": [], "limits": {"maxBufferSize": 2**70}}}, "a maxBufferSize of"),
        ({"shards": [{"file": "gone", "bytes": 1}]}, "gone: No such file"),
    ],
)
def test_a_bundle_that_cannot_be_loaded_says_why(copy, change, cause):
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(run.BundleError, match=cause):
        loaded(copy)


def test_a_truncated_shard_is_one_line(copy):
    shard = copy / "weights" / "00000.safetensors"
    shard.write_bytes(shard.read_bytes()[:100])
    result = run_bare(copy, "--tokens", "1")
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "00000.safetensors has 100 bytes" in line


def test_wrong_weights_fail_even_the_widest_bound(copy):
    shard = copy / "weights" / "00000.safetensors"
    zero_half_of(shard)
    with loaded(copy) as model:
        assert model.check() > ROUNDED


def test_a_model_still_runs_after_an_interrupt(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with loaded(STORED) as model:
        for owner, name in [(run.Transfer, "_wait"), (run, "_joined"), (run.Program, "_recorded")]:
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(owner, name, interrupt)
                model.check()
            assert model.check() == 0


def test_a_lost_device_is_named(llama):
    with loaded(llama) as model:
        run.lib.wgpuDeviceDestroy(model.device._internal)
        with pytest.raises(run.BundleError, match=r"device.*lost"):
            model.generate([1, 2], 2)
