import pytest

from rlx_studio.ir.backend import find_backend


@pytest.fixture
def fetches(monkeypatch):
    """A record of the fetches that are asked for, none of which is made."""
    asked = []
    monkeypatch.setattr("rlx_studio.cli.doctor._CAN_FETCH", True)
    backend = type(find_backend("wgpu"))
    monkeypatch.setattr(backend, "install_adapter", lambda _: asked.append(True) or "Fetched it.")
    return asked


@pytest.fixture
def no_adapter(monkeypatch):
    """This process sees no adapter. A fresh one does, as it would after a fetch."""
    monkeypatch.setattr(type(find_backend("wgpu")), "adapters", lambda _: [])


def test_doctor_lists_an_adapter_of_each_backend(cli):
    adapters = cli("doctor", "--json").json["adapters"]
    assert {adapter["backend"] for adapter in adapters} == {"numpy", "wgpu"}
    out = cli("doctor").out
    assert all(adapter["name"] in out for adapter in adapters)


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
