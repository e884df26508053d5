import json
import tomllib
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from rlx_studio.lab.measurement import Change
from rlx_studio.lab.session import Session


def test_classes_lists_every_upstream_name(cli):
    named = {entry["name"]: entry for entry in cli("classes", "--json").json}
    assert {entry["support"] for entry in named.values()} == {"native", "substitute"}
    assert (named["MatMulBias"]["id"], named["MatMulBias"]["origin"]) == ("gemm_bias", "axonml")
    origins = Counter(entry["origin"] for entry in cli("classes", "--json").json)
    assert (origins["logos"], origins["axonml"]) == (86, 11)
    printed = [line.split()[0] for line in cli("classes").out.splitlines()[1:]]
    assert sorted(printed) == sorted(named)


def test_show_marks_what_differs_from_the_defaults(cli):
    out = cli("profile", "show", "llama32_decode", "--off", "add_norm").out
    assert "fusable*" in out
    assert "AddNorm off" in out


def test_an_exported_file_shows_the_edits_it_was_given(cli):
    edits = ("--set", "precision.compute=F16", "--off", "GemmBias", "--off", "rope")
    status, out, _ = cli("profile", "export", "encoder", *edits, "-o", "my.rlx.toml")
    assert status == 0
    assert "RLX_DISABLE_MATMUL_BIAS_FUSION=1" in out
    shown = cli("profile", "show", "my.rlx.toml", "--json").json
    changed = {s["key"]: s["value"] for s in shown["settings"] if s["value"] != s["default"]}
    assert changed == {"precision.compute": "f16"}
    assert {s["class"]: s["on"] for s in shown["switches"]} == {"gemm_bias": False, "rope": False}


def test_export_without_a_file_prints_only_toml(cli):
    _, out, err = cli("profile", "export", "llada2_diffusion")
    assert tomllib.loads(out)["fusion"]["skip"] is True
    assert "Upstream RLX reads" in err


def test_a_file_can_be_edited_in_place(cli):
    path = Path("my.rlx.toml")
    path.write_text("# mine\n[fusion]\nskip = true\n")
    record = cli("profile", "export", path, "--set", "fusion.skip=false", "-o", path, "--json").json
    assert path.read_text().startswith("# mine\n[fusion]\nskip = false\n")
    assert record["toml"] == path.read_text()


def test_lint_fails_on_what_upstream_would_miss_and_export_mends_it(cli):
    Path("my.toml").write_text("[tool]\nx = 1\n[fusion]\nSkip = true\n[backend.cpu]\n")
    status, out, err = cli("profile", "lint", "my.toml")
    assert status == 1
    assert "ignores: fusion.Skip" in out
    assert "rejects: backend.cpu.unfuse_regions" in out
    assert "drop the whole file" in err
    status, out, _ = cli("profile", "lint", "my.toml", "--json")
    record = json.loads(out)
    assert (status, record["upstream_accepts"], record["studio_opens"]) == (1, False, True)

    cli("profile", "export", "my.toml", "-o", "my.toml")
    record = cli("profile", "lint", "my.toml", "--json").json
    assert [(each["kind"], each["key"]) for each in record["findings"]] == [("note", "tool")]
    assert cli("profile", "lint", "encoder").status == 0


def test_classes_on_a_model_sets_measured_gains_beside_upstreams_estimates(cli, cases, monkeypatch):
    compared = []

    def measure(session, baseline, *, verify):
        compared.extend(switch.class_id for switch, on in baseline.profile.switches if not on)
        return SimpleNamespace(change=Change(3.0, -1.0, -1.25, -0.5))

    monkeypatch.setattr(Session, "measure", measure)
    line = ("classes", cases / "bert", "--backend", "numpy", "--seq", 4)
    found = {entry["name"]: entry for entry in cli(*line, "--json").json}
    gain = {"gain_ms": 1.0, "low_ms": 0.5, "high_ms": 1.25, "speedup": 1.5, "measurable": True}
    assert (found["LayerNorm"]["estimated_speedup"], found["LayerNorm"]["gain"]) == (1.2, gain)
    assert (found["Rope"]["sites"], found["Rope"]["gain"]) == (0, None)
    assert found["FlashPrefill"]["fired"] > 0
    assert sorted(compared) == sorted({x["id"] for x in found.values() if x["gain"]})
    assert "flash_prefill" not in compared
    assert "1.2× est.  1.50×, +1.00 ms" in cli(*line).out
