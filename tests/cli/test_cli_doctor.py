import re
from dataclasses import replace

import pytest

from rlx_studio.ir.backend import find_backend
from rlx_studio.lab.selftest.case import Tolerance
from rlx_studio.lab.selftest.functions import function_checks
from rlx_studio.runtime.host import InProcess


@pytest.fixture
def fetches(monkeypatch):
    """A record of the fetches that are asked for, none of which is made."""
    asked = []
    monkeypatch.setattr("rlx_studio.cli.commands.doctor._CAN_FETCH", True)
    backend = type(find_backend("wgpu"))
    monkeypatch.setattr(backend, "install_adapter", lambda _: asked.append(True) or "Fetched it.")
    return asked


@pytest.fixture
def no_adapter(monkeypatch):
    """This process sees no adapter. A fresh one does, as it would after a fetch."""
    monkeypatch.setattr(type(find_backend("wgpu")), "adapters", lambda _: [])


def test_doctor_lists_an_adapter_of_each_backend(cli):
    adapters = cli("doctor", "--json").json["adapters"]
    assert {adapter["backend"] for adapter in adapters} == {"dawn", "numpy", "wgpu"}
    out = cli("doctor").out
    assert all(adapter["name"] in out for adapter in adapters)


@pytest.mark.parametrize(
    ("dawn_finds", "advice"),
    [("matrices", "tensor cores of Card"), ("nothing", "rlx-studio[dawn]"), ("a plain GPU", None)],
)
def test_doctor_says_when_dawn_would_help(cli, monkeypatch, dawn_finds, advice):
    found = find_backend("dawn").choose()
    able = replace(found, name="Card", target=replace(found.target, software=False))
    plain = replace(able, target=replace(able.target, matrix=None))
    listed = {"matrices": [able], "nothing": [], "a plain GPU": [plain]}[dawn_finds]
    adapters = {"wgpu": [replace(plain, backend="wgpu")], "dawn": listed}
    monkeypatch.setattr(type(find_backend("wgpu")), "adapters", lambda x: adapters[x.library])
    out = cli("doctor").out
    assert advice in out if advice else "--backend dawn" not in out


def test_nothing_is_fetched_or_said_when_there_is_an_adapter(cli, fetches):
    assert cli("doctor", "--install", "--quiet") == (0, "", "")
    assert not fetches


def test_nothing_is_fetched_unasked(cli, fetches, no_adapter):
    status, _, err = cli("doctor")
    assert status == 1
    assert "doctor --install" in err
    assert not fetches


def test_install_fetches_and_looks_again_in_a_fresh_process(cli, fetches, no_adapter):
    status, out, err = cli("doctor", "--install", "--quiet")
    assert (status, out) == (0, "")
    assert "Fetched it." in err
    assert len(fetches) == 1


@pytest.mark.parametrize(("answer", "status", "count"), [(True, 0, 1), (False, 1, 0)])
def test_a_terminal_is_asked_first(cli, fetches, no_adapter, monkeypatch, answer, status, count):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: answer)
    assert (cli("doctor").status, len(fetches)) == (status, count)


def few_checks(monkeypatch, **changes):
    checks = [replace(x, **changes) for x in function_checks() if x.name == "exp of f32"]
    monkeypatch.setattr("rlx_studio.lab.selftest.runner.GROUPS", [lambda: checks])
    monkeypatch.setattr("rlx_studio.lab.connecting.Worker", lambda *given: InProcess(*given[:2]))


@pytest.mark.parametrize("backend", ["wgpu", "dawn"])
def test_the_selftest_lists_its_checks(cli, monkeypatch, backend):
    few_checks(monkeypatch)
    tested = cli("doctor", "--selftest", "--backend", backend, "--json").json["selftest"]
    assert tested["passed"]
    assert [(x["name"], x["verdict"]) for x in tested["checks"]] == [("exp of f32", "passed")]


def test_a_failed_selftest_shows_the_value_and_exits_with_1(cli, monkeypatch):
    few_checks(monkeypatch, tolerance=Tolerance(0, 0))
    status, out, err = cli("doctor", "--selftest")
    assert status == 1
    assert re.search(r"failed +exp of f32 +native +at \S+: \S+, not \S+", out)
    assert "failed the self-test" in err


def test_an_adapter_with_a_defect_counts_as_none(cli, fetches, monkeypatch):
    backend = find_backend("wgpu")
    refused = [replace(backend.choose(), defect="it is old")]
    monkeypatch.setattr(type(backend), "adapters", lambda _: refused)
    status, out, err = cli("doctor")
    assert status == 1
    assert "Adapter 0 is refused, since it is old." in out
    assert "doctor --install" in err
