"""The launcher's decisions, with the commands that it would run recorded instead."""

import importlib.util
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text("first")
    script = shutil.copy(Path(__file__).parents[2] / "studio.py", tmp_path)
    spec = importlib.util.spec_from_file_location("studio", script)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def launch(launcher):
    launcher.PYTHON.parent.mkdir(parents=True)
    launcher.PYTHON.touch()

    def run(*arguments, failing=None):
        commands = []
        launcher.succeeds = lambda command: commands.append(command) or failing not in command
        launcher.become = lambda command: commands.append(command) or launcher.sys.exit(0)
        with pytest.raises(SystemExit):
            launcher.main(list(arguments))
        return [" ".join(command[command.index("-m") + 1 :]) for command in commands]

    return run


def installs(commands):
    return [command.split()[-1] for command in commands if command.startswith("pip install")]


def test_it_installs_only_when_something_has_changed(launch, tmp_path):
    assert installs(launch()) == ["."]
    assert installs(launch()) == []
    assert installs(launch("test")) == [".[dev]"]
    assert installs(launch()) == installs(launch("test")) == []
    (tmp_path / "pyproject.toml").write_text("second")
    assert installs(launch()) == ["."]


def test_a_failed_install_stops_and_is_tried_again(launch):
    assert len(launch(failing="pip")) == 1
    assert installs(launch()) == ["."]


def test_it_goes_on_without_an_adapter(launch):
    assert launch("classes", "--json", failing="doctor")[-2:] == [
        "rlx_studio doctor --install --quiet",
        "rlx_studio classes --json",
    ]
    assert launch("test", "-x")[-1] == "pytest -n 2 -x"


@pytest.mark.parametrize(
    ("target", "value", "message"),
    [
        ("sys.version_info", (3, 10, 4), "Python 3.11 or later is needed"),
        ("importlib.util.find_spec", lambda _: None, "lacks ensurepip"),
    ],
)
def test_a_python_that_cannot_do_it_is_told_so(launcher, capsys, target, value, message):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr(target, value)
        launcher.main([])
    assert message in capsys.readouterr().err
    assert not launcher.VENV.exists()


def test_an_environment_that_ctrl_c_left_half_made_is_made_again(launcher, monkeypatch):
    def interrupted(*_, **__):
        launcher.PYTHON.parent.mkdir(parents=True)
        launcher.PYTHON.touch()
        raise KeyboardInterrupt

    monkeypatch.setattr("venv.create", interrupted)
    with pytest.raises(KeyboardInterrupt):
        launcher.main([])
    assert not launcher.PYTHON.exists()
