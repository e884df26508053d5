"""Kernel edits, joins, cuts and plug-ins, from a shell."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rlx_studio.bundle.runners import run
from rlx_studio.lab.context import Context
from rlx_studio.lab.timing import measuring, method
from rlx_studio.lab.timing.method import Budget, repeat
from support.experiments import MERGE, REWRITE, WRONG_REWRITE, line_of, projection

ON_NUMPY = "--backend", "numpy"


@pytest.fixture(autouse=True)
def one_sample_of_each_time(monkeypatch):
    for module in (method, measuring):
        monkeypatch.setattr(module, "repeat", lambda sample, _: repeat(sample, Budget(0, 1)))


@pytest.fixture
def edit(cli, llama):
    """Writes the kernels, and gives a function that edits `down_proj`."""
    assert cli("inspect", llama, "--stage", "wgsl", "--out", "k").status == 0
    file = Path("k/down_proj.wgsl")
    generated = file.read_text("utf-8")

    def save(result="sum"):
        file.write_text(text := projection(generated, result), "utf-8")
        return text

    return save


def launches(cli, *arguments):
    return cli("inspect", *arguments, "--stage", "kernels", "--json").json["launches"]


def test_a_right_edit_runs_in_every_layer_and_travels_with_the_profile(cli, llama, edit):
    assert "has been edited" in cli("inspect", llama, "--kernels", "k").err
    text = edit()
    Path("k/down_proj.wgsl").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "left as it is" in cli("inspect", llama, "--stage", "wgsl", "--out", "k").out
    assert cli("profile", "export", "llama32_decode", "--kernels", "k", "-o", "p.toml").status == 0
    assert cli("profile", "lint", "p.toml").status == 0
    edited = [x for x in launches(cli, llama, "--profile", "p.toml") if x["edited"]]
    assert [(x["scope"], x["source"]) for x in edited] == [(f"layer{n}/mlp", text) for n in (0, 1)]

    found = cli("diff", llama, "llama32_decode", "p.toml", "--json").json
    assert found["b"]["accuracy"]["passed"] and not found["identical"]
    (times,) = (x for x in found["kernel_times"] if x["name"] == "down_proj")
    assert times["a"]["runs"] == times["b"]["runs"] == 2
    assert "✎ down_proj" in cli("bench", llama, "--kernels", "k").out


def test_an_edit_is_marked_in_a_picture_and_goes_into_a_bundle(cli, llama, edit):
    text = edit()
    assert cli("svg", llama, "--kernels", "k", "--stage", "fusion", "-o", "g.dot").status == 0
    assert Path("g.dot").read_text("utf-8").count("✎") == 1
    options = "bundle", llama, "--kernels", "k", "--context", "8", "-o", "b"
    assert "left out" in cli(*options, "--set", "precision.compute=f16").out
    assert "left out" not in cli(*options, "--target", "here").out
    assert text in [x.read_text("utf-8") for x in Path("b/kernels").iterdir()]


def test_an_edit_is_stale_or_not_by_the_steps_that_a_command_runs(cli, llama, edit):
    edit()
    assert "is stale" in cli("run", llama, "--kernels", "k", "-o", "out.npz").err
    assert cli("inspect", llama, "--seq", 3, "--phase=prefill", "--stage=wgsl", "--out=p").out
    file = Path("p/down_proj.wgsl")
    file.write_text(file.read_text("utf-8") + "const unused = 1;", "utf-8")
    for tokens, stale in ("1,2,3", False), ("1,2,3,4,5", True):
        result = cli("generate", llama, "--kernels", "p", "--tokens", tokens, "--max-new", 1)
        assert result.status == 0 and ("is stale" in result.err) == stale


def test_ablate_leaves_out_an_edit_that_only_one_side_has(cli, llama, edit, monkeypatch):
    def compare(context, *sides, original=Context.compare):
        edited.extend(any(x.edited for x in context.render(side).sources) for side in sides[:2])
        return original(context, *sides)

    edit()
    monkeypatch.setattr(Context, "compare", compare)
    for name, kept in ("ProjResidual", False), ("MergedQkv", True):
        edited, options = [], ("--plugin", MERGE, "--off", "ProjResidual", "--kernels", "k")
        assert cli("ablate", llama, "--class", name, *options).status == 0
        assert edited == [kept, kept]


def test_a_wrong_edit_has_no_time_and_verify_names_it(cli, llama, edit):
    edit("sum * 1.5")
    bench = cli("bench", llama, "--kernels", "k")
    assert bench.status == 1 and "of a wrong result" in bench.out
    verify = cli(
        "verify", llama, "--kernels", "k", *("--off", "AddNorm", "--off", "MatMulResidual")
    )
    assert verify.status == 1
    assert "only the edit of down_proj to fail" in " ".join(verify.out.split())


def test_a_broken_edit_is_refused_with_its_line(cli, llama, edit):
    text = edit("no_such_name")
    result = cli("bench", llama, "--kernels", "k")
    assert result.status == 2 and result.err.count("\n") == 1
    assert f"down_proj does not compile at line {line_of(text, 'no_such_name')}:" in result.err


def test_a_stale_edit_is_reported_and_applied_to_nothing(cli, llama, edit):
    edit()
    options = "--kernels", "k", "--set", "precision.compute=f16", "--json"
    result = cli("inspect", llama, "--stage", "kernels", *options)
    assert "the edit of down_proj is stale" in result.err
    assert not any(x["edited"] for x in result.json["launches"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("// replaces", "// was", "no `// replaces:` line"), ("// grid: ", "// grid: 0", "its grid")],
)
def test_a_damaged_header_is_named(cli, llama, edit, old, new, message):
    Path("k/down_proj.wgsl").write_text(edit().replace(old, f"{new} "), "utf-8")
    result = cli("inspect", llama, "--kernels", "k")
    assert result.status == 2 and "down_proj.wgsl" in result.err and message in result.err


def test_a_profile_cannot_name_a_kernel_file(cli):
    Path("p.toml").write_text('[studio.kernels]\nabc = "../other.wgsl"\n')
    result = cli("profile", "show", "p.toml")
    assert result.status == 2 and "names no files (line 2)" in result.err


def test_a_join_and_a_cut_hold_in_each_layer_and_keep_the_oracle_s_values(cli, llama):
    options = "--join", "o_proj,attn_residual", "--cut", "gate_proj,act"
    assert cli("profile", "export", "default", *options, "-o", "p.toml").status == 0
    names = [x["name"] for x in launches(cli, llama, "--profile", "p.toml")]
    assert names.count("o_proj+attn_residual+post_norm") == names.count("act+glu") == 2
    files = "--inputs", llama / "inputs.npz", "--out", "out.npz"
    assert cli("run", llama, "--profile", "p.toml", *files).err.count("declined") == 0
    got, expected = np.load("out.npz")["logits"], np.load(llama / "expected.npz")["logits"]
    assert np.abs(got - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("option", "ops", "reason"),
    [
        ("--join", "q_proj,o_proj", "attention runs between"),
        ("--join", "gate_proj,act", "one launch already"),
        ("--join", "q_proj,no_such_op", "matches nothing"),
        ("--cut", "attention,o_proj", "separate launches already"),
    ],
)
def test_a_request_that_is_not_granted_gives_its_reason(cli, llama, option, ops, reason):
    result = cli("inspect", llama, "--stage", "kernels", option, ops, *ON_NUMPY)
    assert reason in result.err
    assert result.out == cli("inspect", llama, "--stage", "kernels", *ON_NUMPY).out


@pytest.mark.parametrize(("file", "name"), [(MERGE, "proj_residual"), (REWRITE, "silu_by_tanh")])
def test_a_plug_in_s_class_fires_and_has_a_switch(cli, llama, file, name):
    options = llama, "--plugin", file, *ON_NUMPY
    assert any(name in x["classes"] for x in launches(cli, *options))
    assert not any(name in x["classes"] for x in launches(cli, *options, "--off", name))
    assert cli("verify", *options).status == 0
    (row,) = cli("ablate", *options, "--class", name, "--json").json["classes"]
    assert row["fired"] > 0 and not row["identical"]
    assert cli("inspect", llama, "--on", name).status == 2


def test_verify_names_a_wrong_plug_in(cli, llama):
    Path("wrong.py").write_text(WRONG_REWRITE)
    result = cli("verify", llama, "--plugin", "wrong.py", *ON_NUMPY)
    assert result.status == 1 and "It takes only SiluByTanh to fail" in result.out


def test_a_bundle_s_sample_shows_a_wrong_plug_in(cli, llama):
    Path("wrong.py").write_text(WRONG_REWRITE)
    options = "--target", "here", "--context", 4, "--seq", 2, "-o", "b"
    assert cli("bundle", llama, "--plugin", "wrong.py", *options).status == 0
    with closing(run.load("b")) as model:
        assert model.check() > 10 * model.manifest["sample"]["bound"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from rlx_studio", "1 / 0\nfrom rlx_studio", "ZeroDivisionError"),
        ("half = m.x", "half = 1 / 0 + m.x", "ZeroDivisionError"),
        ("half = m.x", "half = = 1 / 0 + m.x", "SyntaxError"),
    ],
)
def test_a_plug_in_that_raises_is_left_out_with_its_line(cli, llama, old, new, message):
    Path("bad.py").write_text(text := REWRITE.read_text().replace(old, new))
    result = cli("inspect", llama, "--plugin", "bad.py", *ON_NUMPY)
    assert f"bad.py, line {line_of(text, '1 / 0')}: {message}" in result.err
    assert result.status == 0 and "SiluByTanh" not in result.out


def test_a_plug_in_that_raises_on_one_model_declines_there(cli, llama):
    text = REWRITE.read_text().replace("0.5", "(0.5 if m.x.shape[1] == 3 else 1 / 0)")
    Path("picky.py").write_text(text)
    found = cli("inspect", llama, "--plugin", "picky.py", *ON_NUMPY, "--json").json["decisions"]
    (reason,) = {x["reason"] for x in found if x["class"] == "silu_by_tanh"}
    assert reason.startswith(f"picky.py, line {line_of(text, '1 / 0')}: ZeroDivisionError")


def test_a_plug_in_that_takes_a_name_is_refused(cli, llama):
    Path("clash.py").write_text(MERGE.read_text().replace('"ProjResidual"', '"AddNorm"'))
    result = cli("inspect", llama, "--plugin", "clash.py")
    assert result.status == 2 and "is refused: there is a fusion class called" in result.err


def test_a_profile_names_its_absent_plug_in_and_does_not_load_it(cli, llama):
    Path("mine.py").write_text(MERGE.read_text() + "\nopen('ran', 'w').close()\n")
    options = "--plugin", "mine.py", "--on", "ProjResidual"
    assert cli("profile", "export", "default", *options, "-o", "p.toml").status == 0
    Path("ran").unlink()
    result = cli("inspect", llama, "--profile", "p.toml")
    assert result.status == 2 and "plug-in mine.py, which is not loaded" in result.err
    assert not Path("ran").exists()


def test_an_installed_plug_in_is_found_and_starts_off(cli, llama, tmp_path, monkeypatch):
    Path("installed_rule.py").write_text(MERGE.read_text())
    (record := Path("rule-1.dist-info")).mkdir()
    (record / "METADATA").write_text("Name: rule\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[rlx_studio.classes]\nrule = installed_rule\n")
    monkeypatch.syspath_prepend(tmp_path)
    for options, fires in (((), False), (("--on", "ProjResidual"), True)):
        found = launches(cli, llama, *options, *ON_NUMPY)
        assert any("proj_residual" in x["classes"] for x in found) == fires
