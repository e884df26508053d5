"""`matrix` on this machine. Programs are real, and where a test says so their times are made up."""

import csv
import json
import shutil
from functools import partial
from pathlib import Path

import pytest

from rlx_studio import CompileProfile, Evidence, Session
from rlx_studio.lab.context import Context
from rlx_studio.lab.matrix import study
from rlx_studio.lab.matrix.cells import Cell
from rlx_studio.lab.measurement import Change
from rlx_studio.lab.timing import measuring, method
from rlx_studio.lab.timing.method import Budget, repeat

SHAPES = "shapes = [{past = 2}, {phase = 'prefill', seq = 4}]"


@pytest.fixture
def plan(cli, llama, monkeypatch):
    """Writes a plan in another folder than the current one, beside its model."""
    monkeypatch.setattr(study, "Session", partial(Session, isolate=False))
    for module in (method, measuring):
        monkeypatch.setattr(module, "repeat", lambda sample, _: repeat(sample, Budget(0, 1)))
    shutil.copytree(llama, "plans/llama")

    def write(name, *lines, models=("llama",)):
        head = f"study = '{name}'", f"models = {list(models)}", "backend = 'numpy'"
        Path("plans/p.toml").write_text("\r\n".join((*head, *lines)), "utf-8-sig")
        return "plans/p.toml"

    return write


def test_it_shows_where_a_class_pays_and_where_it_costs(cli, plan, monkeypatch):
    def compare(context, *_):
        delta = -2.0 if context.workload.phase == "decode" else 1.0
        return 10 + delta, Change(10.0, delta, delta - 0.5, delta + 0.5)

    monkeypatch.setattr(Context, "compare", compare)
    status, out, _ = cli("matrix", plan("ablate", SHAPES, "classes = ['AddNorm', 'Mla']"))
    assert status == 0
    assert ["AddNorm", "+20.0%", "−10.0%"] in [line.split() for line in out.splitlines()]
    with Path("plans/p-results/matrix.csv").open() as file:
        rows = [(x["shape"], x["class"], x["verdict"], x["gain_ms"]) for x in csv.DictReader(file)]
    assert rows == [
        ("decode, past 2", "add_norm", "pays", "2.0"),
        ("decode, past 2", "mla", "no site", ""),
        ("prefill, 4 tokens", "add_norm", "costs", "-1.0"),
        ("prefill, 4 tokens", "mla", "no site", ""),
    ]
    assert "−10.0%" in Path("plans/p-results/matrix.html").read_text("utf-8")


def test_a_cell_that_fails_is_shown_and_the_rest_go_on(cli, plan):
    name = "=<b>[red]gone.onnx"
    status, out, err = cli("matrix", plan("bench", models=[name, "llama"]))
    assert status == 1 and "1 of 2 cells have no result" in err
    assert name in out and "Cell 1 failed:" in out
    failed, done = json.loads(Path("plans/p-results/matrix.json").read_text())["rows"]
    assert (failed["status"], failed["step_ms"], done["status"]) == ("failed", None, "done")
    assert done["step_ms"] > 0 and done["error"] < 1e-4
    assert "<b>" not in Path("plans/p-results/matrix.html").read_text("utf-8")
    assert f"'{name}" in Path("plans/p-results/matrix.csv").read_text()


def test_it_resumes_but_takes_up_nothing_stale(cli, plan):
    first = cli("matrix", plan("bench", "shapes = [{past = 2}]"), "--json").json
    both = cli("matrix", source := plan("bench", SHAPES), "--json").json
    assert (both["resumed"], both["rows"][0]) == (1, first["rows"][0])
    next(Path("plans/p-results/cells").iterdir()).write_text("{")
    assert cli("matrix", source, "--json").json["resumed"] == 1
    assert cli("matrix", source, "--json", "--fresh").json["resumed"] == 0
    Path("plans/llama/model.safetensors").touch()
    assert cli("matrix", source, "--json").json["resumed"] == 0
    CompileProfile().with_class("AddNorm", False).save("plans/my.toml")
    assert (
        cli("matrix", plan("bench", SHAPES, "profile = 'my.toml'"), "--json").json["resumed"] == 0
    )


def test_a_plug_in_s_class_is_weighed_and_again_once_it_is_edited(cli, plan):
    plugin = shutil.copy(Path(__file__).parents[2] / "sample_models/plugins/proj_residual.py", ".")
    line = "matrix", plan("ablate", "classes = ['ProjResidual']"), "--plugin", plugin, "--json"
    (row,) = cli(*line).json["rows"]
    assert (row["class"], row["status"]) == ("proj_residual", "done")
    assert cli(*line).json["resumed"] == 1
    Path(plugin).write_text(Path(plugin).read_text().replace("tokens(3)", "tokens(2)"))
    assert cli(*line).json["resumed"] == 0


def test_a_tuned_cell_s_profile_passes_its_check(cli, plan):
    (name,) = cli("matrix", plan("tune", "budget = 0.001"), "--json").json["profiles"]
    assert cli("check", f"plans/p-results/{name}", "plans/llama", "--backend", "numpy").status == 0


def test_the_winners_of_several_kinds_share_a_file_unless_their_settings_differ():
    def cell(kind, off, compute="f32"):
        profile = CompileProfile(evidence=Evidence("m", "wgpu", kind, {})).with_class(off, False)
        return Cell(
            "m",
            "decode",
            kind,
            profile=profile.with_setting("precision.compute", compute).to_toml_str(),
        )

    winners = {"A": "rope", "B": "add_norm", "C": "merged_qkv"}
    cells = *map(cell, winners, winners.values()), cell("D", "rope", "f16")
    shared, apart = study.tuned_profiles(study.Matrix("tune", cells, 0)).values()
    for kind, off in winners.items():
        chosen = CompileProfile.from_toml_str(shared.to_toml_str()).for_adapter(kind)
        assert ([x.class_id for x, _ in chosen.switches], chosen.evidence.adapter) == ([off], kind)
    assert apart.evidence.adapter == "D"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("adaptors = []", "did you mean 'adapters'"),
        ("shapes = [{seq = '4'}]", "seq must be a whole number"),
        ("budget = 5", "budget is for a plan whose study is tune"),
        ("shapes = [", "broken TOML"),
    ],
)
def test_a_bad_plan_gets_one_line_before_any_work(cli, plan, line, message):
    status, _, err = cli("matrix", plan("bench", line))
    assert (status, err.count("\n")) == (2, 1) and message in err
    assert not Path("plans/p-results").exists()
