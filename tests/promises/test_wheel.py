"""The wheel, installed with its declared dependencies alone, and what a run of it contacts."""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.hub import Hub
from support.oracle import CASES

ROOT = Path(__file__).parents[2]

WITNESS = """
import os, sys

def witness(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[1] if event in ("socket.connect", "socket.sendto") else arguments
        with open(os.environ["CONTACTS"], "a") as log:
            print(address[0], file=log)

sys.addaudithook(witness)
"""

MAIN_JOB = """
import asyncio, rlx_studio, sys
from rlx_studio.tui.app import StudioApp

async def look(session):
    async with StudioApp(session).run_test() as pilot:
        return pilot.app.export_screenshot()

assert rlx_studio.__file__.startswith(sys.prefix)
with rlx_studio.Session("exemplar:GemmBias", profile="llama32_prefill") as session:
    session.profile = session.profile.with_class("GemmBias", False)
    assert session.measure().accuracy.passed
    session.export("out.rlx.toml")
    assert "Classes" in asyncio.run(look(session))
"""


def needed(requirements, extras=("",), found=None):
    """The installed distributions that these requirements bring in."""
    found = {} if found is None else found
    for each in map(Requirement, requirements):
        applies = not each.marker or any(each.marker.evaluate({"extra": x}) for x in extras)
        if applies and (key := (each.name, *each.extras)) not in found:
            found[key] = distribution(each.name)
            needed(found[key].requires or (), ("", *each.extras), found)
    return found.values()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The dependencies are linked from this environment, which spares the test a download."""
    folder = tmp_path_factory.mktemp("clean")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    venv.create(folder, symlinks=True)
    install = ["install", "--no-index", "--no-deps", "--no-compile", *folder.glob("*.whl")]
    pip = [sys.executable, "-I", "-m", "pip", "--isolated", "--python", folder / "bin" / "python"]
    subprocess.run([*pip, *install], check=True, capture_output=True, env=clean_environment())
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for each in needed(project["dependencies"]):
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(each.locate_file(top))
    (site / "witness.py").write_text(WITNESS)
    (site / "witness.pth").write_text("import witness\n")
    return folder / "bin"


def clean_environment():
    ours = "PYTHON", "HF_", "DO_NOT_TRACK", "DISABLE_TELEMETRY"
    return {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith(ours) or name.lower().endswith("_proxy"))
    }


@pytest.fixture
def run(installed, tmp_path):
    """Gives a command's output, and the hosts that it or any of its processes looked for."""

    def run(program, *arguments, **variables):
        (log := tmp_path / "contacts").write_text("")
        variables |= {"CONTACTS": str(log), "HF_HOME": str(tmp_path / "hub")}
        command, environment = [installed / program, *arguments], clean_environment() | variables
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout, set(log.read_text().split())

    return run


@pytest.mark.slow
def test_the_main_job_runs_outside_the_checkout_and_contacts_nothing(run, tmp_path):
    assert run("python", "-c", MAIN_JOB) == ("", set())
    exported = tomllib.loads((tmp_path / "out.rlx.toml").read_text())
    assert exported["studio"]["classes"] == {"gemm_bias": False}
    out, hosts = run("rlx-studio", "samples", "--json")
    assert {x["name"] for x in json.loads(out)} >= {"tiny-llama", "flow_llama"} and not hosts


def test_the_hub_is_asked_for_the_named_model_and_for_nothing_else(run):
    with Hub(CASES) as hub:
        line = ("run", "owner/llama", "--backend", "numpy", "--seq", "2", "-o", "out.npz")
        _, hosts = run("rlx-studio", *line, HF_ENDPOINT=hub.url)
    assert hosts == {"127.0.0.1"}
    assert {path.partition("/resolve/")[0] for path in hub.requests} == {"/owner/llama"}
