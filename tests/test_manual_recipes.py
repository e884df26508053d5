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

from rlx_studio.cli import main
from rlx_studio.lab.session import Session
from rlx_studio.lab.timing import measuring, method
from rlx_studio.lab.timing.method import Budget, repeat

ROOT = Path(__file__).parent.parent


def test_the_tutorial_s_commands_end_as_it_says(tmp_path, monkeypatch, capfd):
    """With less time for each measurement, and on the oracle's smaller LLaMA."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlx_studio.lab.session.Session", partial(Session, isolate=False))
    for module in (method, measuring):
        monkeypatch.setattr(module, "repeat", lambda sample, _: repeat(sample, Budget(0, 1)))
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    quicker = {"tiny-llama": str(ROOT / "tests/oracle/cases/llama"), "30": "1"}
    commands = re.findall(r"^(\$ )?rlx-studio (.*)", page, re.M)
    assert len(commands) > 8
    for passes, command in commands:
        words = [quicker.get(word, word) for word in shlex.split(command)]
        status = main([*words, "--backend", "numpy"])
        out, err = capfd.readouterr()
        assert status == (0 if passes else 1), (command, err)
        assert passes or "KvCacheQuant" in out + err


def test_a_class_and_a_backend_are_added(tmp_path):
    shutil.copytree(ROOT / "rlx_studio", tmp_path / "rlx_studio")
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    for block in map(textwrap.dedent, re.findall(r"```(?:python|toml)\n(.*?) *```", page, re.S)):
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
