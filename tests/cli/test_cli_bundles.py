"""`bundle`, `--target`, `--measured` and `tune --upstream` at the command line."""

import json
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from rlx_studio import CompileProfile, Session, StudioError
from rlx_studio.bundle import shards
from rlx_studio.bundle.manifest import MATRICES
from rlx_studio.ir.backend import find_backend
from rlx_studio.ir.target import Target
from rlx_studio.lab.tuning.upstream import upstream_moves
from rlx_studio.profile.evidence import Evidence, StepEvidence
from rlx_studio.profile.targets import TARGETS, NamedTarget, find_target
from rlx_studio.profile.upstream import UpstreamModel, carry_over, upstream_rules
from support import dawn

NUMPY = "--backend", "numpy"
SMALL = *NUMPY, "--context", 16, "--seq", 2


def saved(path, **fields):
    Path(path).write_text(json.dumps({"format": 1, "name": "a card", "target": fields}))
    return path


def test_a_target_decides_the_launches_and_the_dialect(cli):
    def launches(target):
        printed = cli("inspect", "qwen3-0.6b", "--stage=kernels", "--target", target, *NUMPY).out
        return "lm_head" in printed and printed.count("embed")

    assert launches("webgpu") > launches("nvidia") > 0
    printed = cli("inspect", "exemplar:FlashDecode", "--stage=wgsl", "--target=apple", *NUMPY).out
    assert "enable subgroups;" in printed
    for shader in printed.split("// ====")[1:]:
        dawn.validate(f"//{shader}")


def test_a_saved_target_is_the_adapter_s_and_outlasts_changes_to_its_fields(cli):
    assert cli("doctor", "--save-target", "here.json").status == 0
    adapter = find_backend("wgpu").choose()
    assert find_target("here.json") == (str(adapter), adapter.target)
    later = saved("later.json", f16=True, a_field_of_the_future=[1])
    assert find_target(later).target == Target(f16=True)
    for name, target in TARGETS.items():
        assert NamedTarget.from_record(NamedTarget(name, target).to_record(), "").target == target


def test_bad_targets_are_named_and_none_is_timed(cli, llama):
    Path("cut.json").write_text('{"target":')
    Path("newer.json").write_text('{"format": 2, "target": {}}')
    for target, cause in {
        "nvida": "did you mean 'nvidia'",
        "none.json": "cannot read none.json",
        "cut.json": "cut.json is not valid JSON",
        "newer.json": "has format 2",
        llama / "config.json": "holds no target",
        saved("zero.json", workgroup_threads=0): "target.workgroup_threads cannot be 0",
        saved("word.json", f16="yes"): "target.f16 cannot be 'yes'",
    }.items():
        result = cli("inspect", llama, "--target", target, *NUMPY)
        assert result.status == 2 and cause in result.err
    result = cli("svg", llama, "-o", "g.dot", "--heat", "--target", "apple", *NUMPY)
    assert result.status == 2 and "compiled for apple, so it is not run here" in result.err


def test_check_compiles_for_the_recorded_target_on_any_runner(cli, llama):
    cli("tune", llama, "-o", "t.rlx.toml", "--budget", 0.01, "--phase=decode", *NUMPY)
    tuned = CompileProfile.from_toml_path("t.rlx.toml")
    assert tuned.evidence.target == find_backend("numpy").choose().target
    assert cli("check", "t.rlx.toml", llama, *NUMPY).status == 0
    cramped = replace(tuned.evidence, adapter="a card", target=Target(storage_buffers=4))
    replace(tuned, evidence=cramped).save("t.rlx.toml")
    result = cli("check", "t.rlx.toml", llama, *NUMPY)
    assert result.status == 1 and "compiled for a card" in result.out
    assert cli("check", "t.rlx.toml", llama, "--target=nvidia", *NUMPY).status == 0


def test_a_bundle_replaces_only_a_bundle_and_keeps_what_was_added(cli, llama):
    assert cli("bundle", llama, "-o", "b", *SMALL, "--json").json["context"] == 16
    Path("b/tokenizer.json").write_text("mine")
    Path("b/kernels/stale.wgsl").touch()
    assert cli("bundle", llama, "-o", "b", *SMALL, "--target=apple").status == 0
    assert json.loads(Path("b/manifest.json").read_text())["compiled_for"]["name"] == "apple"
    assert Path("b/tokenizer.json").read_text() == "mine"
    assert not Path("b/kernels/stale.wgsl").exists()

    Path("site").mkdir()
    Path("site/manifest.json").write_text('{"name": "my app"}')
    for out in ("site", "site/manifest.json"):
        assert "is not a bundle" in cli("bundle", llama, "-o", out, *SMALL).err
    assert "from inside it" in cli("bundle", llama, "-o", ".", *SMALL).err
    assert sorted(map(str, Path().glob("*"))) == ["b", "site"]
    assert Path("site/manifest.json").read_text() == '{"name": "my app"}'


def test_an_interrupted_bundle_leaves_the_earlier_one(cli, llama, monkeypatch):
    cli("bundle", llama, "-o", "b", *SMALL)
    before = Path("b/manifest.json").read_bytes()

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(shards, "save", interrupt)
    assert cli("bundle", llama, "-o", "b", *SMALL, "--target=apple").status == 130
    with Session(llama, backend="numpy", isolate=False) as session:
        study = session.bundle("c", context=16)
        with pytest.raises(StudioError, match="stopped"):
            for progress in study:
                if progress.fraction:
                    study.stop()
    assert [x.name for x in Path().iterdir()] == ["b"]
    assert Path("b/manifest.json").read_bytes() == before


def test_an_edited_kernel_goes_into_the_bundle_or_is_warned_of(cli):
    model = "exemplar:GemmBias"
    cli("inspect", model, "--stage=wgsl", "--out=k", "--target=webgpu", *NUMPY)
    (file,) = Path("k").glob("*.wgsl")
    file.write_text(file.read_text() + "\nconst mine = 1;\n")
    assert cli("bundle", model, "-o", "b", "--kernels=k", *NUMPY, "--json").json["warnings"] == []
    assert "const mine" in next(Path("b/kernels").iterdir()).read_text()
    other = "--target", saved("cpu.json", software=True)
    assert "is left out" in cli("bundle", model, "-o", "b", "--kernels=k", *other, *NUMPY).out


def test_matrices_are_used_only_for_a_target_that_has_them(cli):
    def bundled(target):
        options = "--set=arithmetic.matmul=f16", "--target", target, "--json"
        return cli("bundle", "exemplar:GemmBias", "-o", "b", *options, *NUMPY).json

    assert bundled("webgpu")["features"] == []
    assert MATRICES not in bundled("nvidia")["features"]
    dawn_s = bundled(saved("dawn.json", f16=True, subgroups=True, matrix=[16, 32]))
    assert MATRICES in dawn_s["features"] and "run.py cannot" in dawn_s["warnings"][0]


def test_what_could_not_run_or_be_checked_is_not_bundled(cli):
    for op, cause in {"Det": "Det", "Log": "the sample's output 'y' holds NaN"}.items():
        text = f'<ir_version: 9, opset_import: ["": 18]> g (float[3,3] x) => (y) {{ y = {op}(x) }}'
        onnx.save(onnx.parser.parse_model(text), "m.onnx")
        result = cli("bundle", "m.onnx", "-o", "b", *NUMPY)
        assert result.status == 2 and cause in result.err
    assert [x.name for x in Path().iterdir()] == ["m.onnx"]


def measured_file(cli, model, *options):
    """As the page saves it, with a time for each launch that is its number."""
    cli("bundle", model, "-o", "b", *options)
    manifest = json.loads(Path("b/manifest.json").read_text())
    programs = {
        name: {
            "step": x["step"],
            "shapes": {key: each["shape"] for key, each in x["inputs"].items()},
            "fingerprint": x["fingerprint"],
            "step_ms": 777,
            "gpu_ms": 700,
            "launch_ms": list(range(len(x["launches"]))),
        }
        for name, x in manifest["programs"].items()
    }
    record = {"name": "<a phone>", "target": {}, "sample": {"error": 1e-6, "bound": 1e-4}}
    record |= {"programs": programs} | {x: manifest[x] for x in ("compiled_for", "profile")}
    Path("m.json").write_text(json.dumps(record))
    return "m.json"


def test_measured_times_are_shown_only_on_the_program_that_was_timed(cli, llama, cases):
    file = measured_file(cli, llama, *NUMPY, "--off=AddNorm", "--context=600", "--seq=2")
    assert cli("report", llama, "-o", "r.html", "--measured", file, *NUMPY).status == 0
    page = Path("r.html").read_text()
    assert "777 ms" in page and "&lt;a phone&gt; (WebGPU)" in page
    other = cli("report", cases / "qwen2", "-o", "r.html", "--measured", file, *NUMPY)
    assert "holds the times of other kernels" in other.err
    target = cli("report", llama, "-o", "r.html", "--measured", saved("t.json"), *NUMPY)
    assert "not a file of times" in target.err
    with Session(llama, phase="prefill", backend="numpy", isolate=False) as session:
        session.use_measured(file)
        assert (session.workload.seq, session.measure().step_ms) == (2, 777)
        session.profile = session.profile.with_class("AddNorm", True)
        with pytest.raises(StudioError, match="no times for this profile"):
            session.measure()


def test_measured_times_of_a_bundle_with_its_sample_s_shapes(cli, cases):
    resnet = cases / "resnet"
    file = measured_file(cli, resnet, *NUMPY, "--inputs", resnet / "inputs.npz")
    with Session(resnet, backend="numpy", isolate=False) as session:
        session.use_measured(file)
        assert session.measure().step_ms == 777


def test_tuning_for_upstream_leaves_nothing_in_studio_only(cli, llama):
    result = cli(
        "tune", llama, "--upstream", "-o", "u.rlx.toml", "--budget=1", "--on=NormQuant", *NUMPY
    )
    assert result.status == 0 and "llama32.rlx.toml" in result.err
    tuned = CompileProfile.from_toml_path("u.rlx.toml")
    assert carry_over(tuned).studio_only == ()
    assert {"add_norm", "rope_kv_append"}.isdisjoint(tuned.evidence.steps["decode"].fired)


def test_upstream_s_moves_are_its_variables():
    model = UpstreamModel(frozenset({"merged_qkv", "merged_gate_up", "elementwise_chains"}), None)
    start = upstream_rules(CompileProfile())
    exported = {
        move.name: {x.name for x in carry_over(move.apply(start), model).variables}
        for move in upstream_moves(model, False, start)
    }
    assert exported == {
        "RLX_NO_SHARED_INPUT_MATMUL=1": {"RLX_NO_SHARED_INPUT_MATMUL"},
        "RLX_NO_WEIGHT_CONCAT_FUSION=1": {
            "RLX_NO_SHARED_INPUT_MATMUL",
            "RLX_NO_WEIGHT_CONCAT_FUSION",
        },
        "RLX_KEEP_ELEMENTWISE_REGIONS=1": {"RLX_KEEP_ELEMENTWISE_REGIONS"},
        "fusion.skip=true": set(),
    }


def test_export_lists_only_the_switches_that_bear_on_the_model(cli, cases):
    def exported(name):
        offs = "--off=GemmBias", "--off=AddNorm", "--off=MergedGateUp"
        record = cli("profile", "export", "default", *offs, "--model", cases / name, "--json").json
        return set(record["environment"]), record["sidecar"]

    assert exported("qwen3") == ({"RLX_NO_WEIGHT_CONCAT_FUSION"}, "qwen3.rlx.toml")
    assert exported("bert") == ({"RLX_DISABLE_MATMUL_BIAS_FUSION"}, None)


def test_export_says_how_much_of_a_gain_carries_over():
    step = StepEvidence(1, 1, 0, 9, 3.0, 1.0, 0.5, 1.5, 0.0, 1e-4, {})
    model = UpstreamModel(frozenset({"gemm_bias"}), None)

    def gain(profile):
        evidence = Evidence("m", "wgpu", "a card", {"decode": step})
        return carry_over(replace(profile, evidence=evidence), model).gain

    own = CompileProfile().with_class("GemvNormEpilogue", True)
    assert gain(own).startswith("None of its gain of 25.0% in decode")
    assert gain(own.with_class("GemmBias", False)).startswith("At most a part")
    assert gain(upstream_rules(own).with_class("GemmBias", False)).startswith("Every change")
