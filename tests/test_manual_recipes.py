"""The tutorial and the recipes for extending Studio work when followed to the letter."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from functools import partial
from pathlib import Path

import pytest

from rlx_studio.cli import main
from rlx_studio.lab.session import Session
from rlx_studio.lab.timing import measuring, method
from rlx_studio.lab.timing.method import Budget, repeat
from support.readers import PROSE, blocky_llama

ROOT = Path(__file__).parent.parent


@pytest.fixture
def hurried(tmp_path, monkeypatch):
    """In an empty folder, with less time for each measurement."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlx_studio.lab.session.Session", partial(Session, isolate=False))
    for module in (method, measuring):
        monkeypatch.setattr(module, "repeat", lambda sample, _: repeat(sample, Budget(0, 1)))


def follow(page, capfd):
    """Does what each block of a page says, and gives what its commands printed."""
    printed, kernel = [], Path("kernels/down_proj.wgsl")
    for language, block in re.findall(r"```(\w+)\n(.*?) *```", page, re.S):
        block = textwrap.dedent(block)
        if language == "python":
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        elif language == "wgsl":
            kernel.write_text(kernel.read_text("utf-8").partition("// grid:")[0] + block, "utf-8")
        for command in block.splitlines() if language == "sh" else ():
            status, (out, err) = main(shlex.split(command)[1:]), capfd.readouterr()
            assert status == 0 and not re.search("stale|declined|left out", err), (command, err)
            printed.append(out)
    return "".join(printed)


@pytest.mark.slow
def test_the_experiments_work_as_their_page_says(hurried, capfd):
    printed = follow((ROOT / "docs" / "experiments.md").read_text("utf-8"), capfd)
    assert "✎ down_proj" in printed and printed.count("✓ within") == 3
    assert "o_proj+attn_residual+post_norm" in printed


def test_a_plug_in_is_added(hurried, capfd):
    page = (ROOT / "docs" / "extending.md").read_text("utf-8").partition("## A class")[0]
    printed = follow(page, capfd)
    assert re.search(r"act\+glu\+down_proj +×4 +GluDown", printed)


@pytest.mark.slow
def test_the_tutorial_s_commands_end_as_it_says(hurried, capfd, tmp_path):
    """On smaller LLaMAs."""
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    quicker = {"tiny-llama": str(ROOT / "tests/oracle/cases/llama"), "30": "1", "600": "1"}
    quicker["HuggingFaceTB/SmolLM2-135M-Instruct"] = str(blocky_llama(tmp_path / "model"))
    (tmp_path / "text.txt").write_text(PROSE)
    commands = re.findall(r"^(\$ )?rlx-studio (.*)", page, re.M)
    assert len(commands) > 8
    for passes, command in commands:
        words = [quicker.get(word, word) for word in shlex.split(command)]
        status = main(words if words[0] == "profile" else [*words, "--backend", "numpy"])
        out, err = capfd.readouterr()
        assert status == (0 if passes else 1), (command, err)
        assert passes or "KvCacheQuant" in out + err


def test_a_class_and_a_backend_are_added(tmp_path):
    shutil.copytree(ROOT / "rlx_studio", tmp_path / "rlx_studio")
    page = (ROOT / "docs" / "extending.md").read_text("utf-8").partition("## A class")[2]
    for block in map(textwrap.dedent, re.findall(r"```\w+\n(.*?) *```", page, re.S)):
        with (tmp_path / block.splitlines()[0].removeprefix("# ")).open("a") as file:
            file.write(f"\n\n{block}")

    # What `pip install` would leave of the backend's package.
    project = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    (installed := tmp_path / "my_backend-0.1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my-backend\nVersion: 0.1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nmine = {entries['mine']}\n")

    command = "inspect exemplar:NegExp --stage kernels --backend mine --json"
    done = subprocess.run(
        [sys.executable, "-m", "rlx_studio", *command.split()],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'backends'}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (launch,) = json.loads(done.stdout)["launches"]
    assert "neg_exp" in launch["classes"] and launch["source"] == f"call {launch['name']}"
