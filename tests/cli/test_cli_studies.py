import csv
import json
import signal
import tomllib
import warnings
from pathlib import Path

import pytest

from rlx_studio.lab.tuning.search import Search

NUMPY = ("--backend", "numpy")


def test_ablate_gives_its_contract_and_a_csv(cli, llama):
    result = cli("ablate", llama, *NUMPY, "--class", "MergedQkv", "--csv", "a.csv", "--json")
    (row,) = result.json["classes"]
    # Without it, v has a launch of its own in both layers. Their rotation still joins q and k.
    assert (row["class"], row["sites"], row["launches_saved"]) == ("merged_qkv", 2, 2)
    assert row["low_ms"] <= row["gain_ms"] <= row["high_ms"] and 0 < row["error"] < 1e-4
    (written,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert float(written["gain_ms"]) == row["gain_ms"]


def test_a_sweep_has_a_point_for_each_value(cli, llama):
    out = cli("ablate", llama, *NUMPY, "--class", "Rope", "--sweep", "past=1,9").out
    assert [line.count("●") for line in out.splitlines()[3:5]] == [1, 1]


def test_verify_fails_with_the_cause(cli, llama):
    inputs = ("--inputs", llama / "inputs.npz")
    assert cli("verify", llama, *NUMPY, *inputs, "--json").json["passed"]
    result = cli("verify", llama, *NUMPY, "--on", "KvCacheQuant", "--max-error", "1e-4")
    assert result.status == 1 and "It takes only KvCacheQuant to fail" in result.out


def test_ctrl_c_keeps_the_best_so_far_and_check_reads_it(cli, llama, monkeypatch):
    attempt = Search._try

    def interrupted(search, move):
        attempt(search, move)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Search, "_try", interrupted)
    options = (*NUMPY, "--phase", "decode", "--off", "Rope", "--budget", "600", "--json")
    assert cli("tune", llama, "-o", "t.rlx.toml", *options).json["tried"] == 1
    evidence = tomllib.loads(Path("t.rlx.toml").read_text())["studio"]["evidence"]
    assert evidence["steps"]["decode"]["fired"]["merged_qkv"] == 2
    assert cli("profile", "lint", "t.rlx.toml").status == 0
    assert "measured on NumPy" in cli("profile", "show", "t.rlx.toml").out
    assert cli("check", "t.rlx.toml", llama, *NUMPY).status == 0
    assert "tuned on llama: " in cli("check", "t.rlx.toml", "exemplar:GemmBias", *NUMPY).err
    broken = cli("check", "t.rlx.toml", llama, *NUMPY, "--off", "MergedQkv")
    assert broken.status == 1 and "MergedQkv fires at 0 of 2" in broken.out


def test_a_budget_too_short_to_try_anything_is_not_called_a_draw(cli):
    out = cli("tune", "exemplar:GemmBias", *NUMPY, "-o", "t.rlx.toml", "--budget", "1e-9").out
    assert "before anything was tried" in out


def test_diff_lists_what_a_switch_at_one_site_changes(cli, llama):
    site = "layer1/self_attn/q_proj"
    options = (*NUMPY, "--off", f"MergedQkv@{site}:decode", "--json")
    found = cli("diff", llama, "default", "default", *options).json
    merged = [x for x in found["decisions"] if x["class"] == "merged_qkv"]
    assert merged == [{"class": "merged_qkv", "site": site, "a": "fired", "b": "off"}]
    assert found["b"]["launches"] - found["a"]["launches"] == 1
    assert cli("diff", llama, "default", "llama32_prefill", *NUMPY, "--json").json["identical"]


def test_bench_explains_kernels_and_writes_a_trace(cli):
    bench = cli("bench", "exemplar:GemmBias", "--why", "--trace", "t.json", "--json").json
    assert bench["ceilings"].pop("matrix_gflop_per_s") is None
    assert min(bench["ceilings"].values()) > 0
    assert {x["bound"] for x in bench["launches"]} <= {"launch", "memory", "arithmetic"}
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    spans = [(x["name"], x["dur"] / 1e3) for x in events if x.get("cat") == "launch"]
    assert spans == [(x["name"], pytest.approx(x["ms"], abs=2e-6)) for x in bench["launches"]]


def test_on_brings_what_it_needs_and_says_so(cli):
    result = cli("profile", "show", "default", "--on", "HadamardRotation:decode", "--json")
    on = {(x["class"], x["phase"]) for x in result.json["switches"] if x["on"]}
    assert on == {("hadamard_rotation", "decode"), ("kv_cache_quant", "decode")}
    assert result.err.count("needs KvCacheQuant") == 1


def test_sampling_options_are_the_profiles_keys(cli, llama):
    def drawn(*options):
        return cli("generate", llama, *NUMPY, "--tokens", "1,2", "--json", *options).json["tokens"]

    keys = ("--set", "sampling.temperature=5", "--set", "sampling.seed=3")
    assert drawn("--temperature", 5, "--seed", 3) == drawn(*keys) != drawn("--temperature", 5)
    assert drawn("--temperature", 5, "--top-k", 1) == drawn()


def test_a_warning_is_one_plain_line(cli, monkeypatch):
    monkeypatch.setattr("rlx_studio.lab.catalog.samples", lambda: warnings.warn("a\nb") or [])  # noqa: B028
    assert cli("samples").err == "rlx-studio: a b\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ablate tiny-llama --sweep seq", "AXIS=N,N"),
        ("ablate tiny-llama --sweep sek=1", "did you mean 'seq'"),
        ("ablate tiny-llama --class AddNrom", "did you mean 'AddNorm'"),
        ("tune tiny-llama -o no/such.toml", "not a writable folder"),
        ("tune tiny-llama -o t.toml --budget 0", "seconds above 0"),
        ("verify tiny-llama --max-error -1", "above 0"),
        ("check default tiny-llama --slower-by 5", "records no times"),
        ("inspect tiny-llama --on HadamardRotation --off KvCacheQuant", "switched --off"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(cli, line, message):
    result = cli(*line.split(), *NUMPY)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err and not list(Path().iterdir())
