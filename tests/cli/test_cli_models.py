import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.target import Target
from rlx_studio.lab.connection import Connection
from rlx_studio.lab.measurement import Accuracy


def statuses(record, class_id):
    return {entry["status"] for entry in record["decisions"] if entry["class"] == class_id}


@pytest.mark.parametrize(
    ("stage", "text", "field"),
    [
        ("hir", "q_proj", "nodes"),
        ("mir", "matmul", "nodes"),
        ("fusion", "✓ addnorm", "decisions"),
        ("kernels", "q_proj", "launches"),
        ("wgsl", "@compute", "launches"),
        ("memory", "weight", "buffers"),
        ("plan", "kvgqa", "memory"),
    ],
)
def test_each_stage_prints_from_a_config_alone(cli, llama, stage, text, field):
    config = Path("config.json")
    config.write_text((llama / "config.json").read_text())
    assert text in cli("inspect", config, "--stage", stage).out.lower()
    assert cli("inspect", config, "--stage", stage, "--json").json[field]


def test_a_switch_changes_the_decisions_and_the_shaders(cli, llama):
    on, off = (cli("inspect", llama, flag, "AddNorm", "--json").json for flag in ("--on", "--off"))
    assert "fired" in statuses(on, "add_norm")
    assert statuses(off, "add_norm") == {"off"}
    assert {"class", "status", "scope", "reason"} <= on["decisions"][0].keys()

    kernels = ("inspect", llama, "--stage", "kernels", "--json")
    on, off = (cli(*kernels, flag, "MergedQkv").json for flag in ("--on", "--off"))
    assert len(on["launches"]) < len(off["launches"])
    assert any("merged_qkv" in launch["classes"] for launch in on["launches"])
    assert all("@compute" in each["source"] and len(each["grid"]) == 3 for each in on["launches"])
    assert on["submits"] == 1


def test_a_site_from_the_dump_can_be_switched_in_a_profile(cli, llama):
    def merges(*options):
        decisions = cli("inspect", llama, "--json", *options).json["decisions"]
        return {each["site"]: each["status"] for each in decisions if each["class"] == "merged_qkv"}

    before = merges("--profile", "default")
    site = next(iter(before))
    Path("site.toml").write_text(f'[studio.sites.merged_qkv]\n"{site}" = false\n')
    assert before[site] == "fired"
    assert merges("--profile", "site.toml") == before | {site: "off"}


def test_shape_options_reach_the_graph(cli, llama):
    shapes = ("--phase", "prefill", "--batch", 3, "--seq", 5)
    nodes = cli("inspect", llama, "--stage", "hir", *shapes, "--json").json["nodes"]
    assert [node["shape"] for node in nodes if node["op"] == "input"] == [[3, 5]]


def test_assert_clean_fails_after_showing_what_was_declined(cli, llama, monkeypatch):
    cramped = Adapter("wgpu", "cramped", "Vulkan", Target(storage_buffers=4))
    monkeypatch.setattr(Connection, "adapter", cramped)
    status, out, err = cli("inspect", llama, "--set", "fusion.assert_clean=true", "--json")
    assert status == 1
    assert "declined" in {decision["status"] for decision in json.loads(out)["decisions"]}
    assert "assert_clean" in err


def test_verbose_passes_report_beside_the_json(cli, llama):
    result = cli("inspect", llama, "--set", "passes.verbose=true", "--json")
    assert result.json["decisions"]
    assert result.err


@pytest.mark.parametrize(("case", "backend"), [("llama", "wgpu"), ("bert", "numpy")])
def test_run_writes_the_expected_outputs(cli, cases, case, backend):
    model = cases / case
    options = ("--inputs", model / "inputs.npz", "--out", "out.npz", "--backend", backend)
    listed = cli("run", model, *options, "--json").json["outputs"]
    with np.load("out.npz") as got, np.load(model / "expected.npz") as expected:
        assert [output["name"] for output in listed] == got.files
        for name in json.loads((model / "case.json").read_text())["outputs"]:
            bound = 1e-4 * np.abs(expected[name]).max()
            np.testing.assert_allclose(got[name], expected[name], rtol=0, atol=bound)


def test_generate_gives_the_expected_tokens(cli, llama):
    case = json.loads((llama / "case.json").read_text())
    with np.load(llama / "inputs.npz") as inputs:
        prompt = ",".join(map(str, inputs["input_ids"][0, : case["prompt_length"]]))
    options = ("--tokens", prompt, "--max-new", len(case["greedy_tokens"]), "--backend", "numpy")
    assert cli("generate", llama, *options, "--json").json == {"tokens": case["greedy_tokens"]}


def test_output_from_random_weights_is_said_to_be(cli):
    status, out, err = cli("generate", "tiny-llama", "--tokens=1", "--max-new=3", "--backend=numpy")
    assert (status, len(out.split(","))) == (0, 3)
    assert "random" in err


def test_random_weights_leave_a_checkpoint_unread(cli, llama):
    Path("config.json").write_text((llama / "config.json").read_text())
    Path("model.safetensors").write_text("not downloaded yet")
    line = ("run", ".", "--seq", 2, "--backend", "numpy", "-o", "out.npz")
    assert cli(*line).status == 2
    status, _, err = cli(*line, "--random-weights")
    assert status == 0
    assert "random" in err


def test_bench_times_the_launches_that_inspect_lists(cli, llama):
    command = [sys.executable, "-m", "rlx_studio", "bench", llama, "--json"]
    record = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    launches = cli("inspect", llama, "--stage", "kernels", "--json").json["launches"]
    assert [each["name"] for each in record["launches"]] == [each["name"] for each in launches]
    assert record["backend"] == "wgpu"
    assert record["software"] == ("software" in record["adapter"])
    assert min(record["step_ms"], record["gpu_ms"], sum(e["ms"] for e in record["launches"])) > 0
    assert record["accuracy"]["passed"]
    assert record["estimated"] is False


def test_bench_fails_when_the_result_is_wrong(cli, llama, monkeypatch):
    monkeypatch.setattr(Accuracy, "passed", False)
    status, out, err = cli("bench", llama, "--backend", "numpy")
    assert status == 1
    assert "software" in out
    assert "wrong result" in err


def test_svg_writes_a_picture_of_a_sample(cli):
    sample = cli("samples", "--json").json[0]["name"]
    assert sample in cli("samples").out
    assert cli("svg", sample, "-o", "graph.svg").status == 0
    picture = ElementTree.parse("graph.svg").getroot()
    assert picture.tag.endswith("svg")
    assert any("embed" in text for text in picture.itertext())


def test_svg_draws_one_scope_as_dot(cli, llama):
    assert cli("svg", llama, "-o", "graph.dot", "--scope", "layer1/self_attn").status == 0
    dot = Path("graph.dot").read_text(encoding="utf-8")
    assert dot.startswith("digraph")
    assert "attention" in dot
    assert "mlp" not in dot


def test_svg_marks_what_differs_from_another_profile(cli, llama):
    Path("base.rlx.toml").write_text("")
    options = "--against", "base.rlx.toml", "--off", "AddNorm", "--json"
    assert cli("svg", llama, "-o", "graph.svg", *options).json["stage"] == "fusion"
    caption = "".join(ElementTree.parse("graph.svg").getroot().itertext())
    assert "Against the baseline" in caption
    assert "AddNorm" in caption


def test_report_holds_a_measured_step_and_its_graph(cli, llama):
    assert cli("report", llama, "-o", "page.html", "--backend", "numpy").status == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<svg" in page
    assert "Nothing was run" not in page
