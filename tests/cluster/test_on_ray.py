"""Runs the tests of `on_ray.py` in a pytest of their own, where there is no network but loopback.

Ray's driver must be in that namespace too, and this process cannot enter it.
"""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from cluster import on_ray

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """By name, the report of each test that was selected here; and all that their run printed."""
    report, root = tmp_path_factory.mktemp("ray") / "report.xml", request.config.rootpath
    selected = (x.callspec.params["name"] for x in request.session.items if x.path == request.path)
    command = [root / ".ci" / "loopback", sys.executable, "-m", "pytest", "-m", "ray"]
    command += [f"--junitxml={report}", *(f"{on_ray.__file__}::{name}" for name in selected)]
    run = subprocess.run(command, cwd=root, capture_output=True, text=True)
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
    return {case.get("name"): case for case in cases}, run.stdout + run.stderr


@pytest.mark.parametrize("name", [name for name in vars(on_ray) if name.startswith("test_")])
def test_on_two_nodes(name, outcomes):
    cases, printed = outcomes
    if name not in cases or len(cases[name]):  # A failure, an error or a skip is a child element.
        pytest.fail(printed, pytrace=False)
