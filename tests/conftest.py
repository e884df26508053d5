import os
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from rlx_studio.process.gc_settings import tune_interpreter
from rlx_studio_wgpu import render
from support import dawn
from support.hub import Hub
from support.oracle import CASES

tune_interpreter()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
for name in [name for name in os.environ if name.startswith("RLX_STUDIO_")]:
    del os.environ[name]
os.environ["RLX_STUDIO_BOUNDS_CHECKS"] = "1"
# Lavapipe's optimiser takes a third of a test's time. The nightly run leaves it on.
os.environ.setdefault("GALLIVM_PERF", "nopt")


def _variables():
    """Apart from those that pytest and torch set for themselves."""
    return {x: y for x, y in os.environ.items() if not x.startswith(("PYTEST_", "TORCH"))}


@pytest.fixture(autouse=True)
def nothing_is_left_behind(monkeypatch, tmp_path_factory):
    """Each test has drafts and measurements of its own. One that changes the environment or the
    working directory for good fails, and the change is undone for the next."""
    before, folder = _variables(), Path.cwd()
    own = tmp_path_factory.getbasetemp() / uuid.uuid4().hex
    monkeypatch.setenv("RLX_STUDIO_DRAFTS", str(own / "drafts"))
    monkeypatch.setenv("RLX_STUDIO_MEASUREMENTS", str(own / "measurements"))
    monkeypatch.setenv("RLX_STUDIO_ARRAYS", str(own / "arrays"))
    monkeypatch.setenv("RLX_STUDIO_EXPORTS", str(own / "exports"))
    yield
    monkeypatch.undo()
    after, moved_to = _variables(), Path.cwd()
    changed = {name for name, _ in before.items() ^ after.items()}
    for name in changed - before.keys():
        del os.environ[name]
    os.environ.update(before)
    os.chdir(folder)
    assert not changed, "the test left these environment variables changed"
    assert moved_to == folder, "the test left the working directory changed"


@pytest.fixture(autouse=True)
def every_shader_passes_dawn(monkeypatch):
    """wgpu accepts WGSL that the standard forbids, so a second compiler reads all that we print.
    Of a shader with subgroups in wgpu's dialect, it reads the standard dialect's instead."""
    printed, render_kernel = set(), render.render_kernel

    def recording(kernel, target):
        source = render_kernel(kernel, target)
        differs = target.dialect == "wgpu" and "subgroup" in source.text
        standard = render_kernel(kernel, replace(target, dialect="standard")) if differs else source
        printed.add(standard.text)
        return source

    monkeypatch.setattr(render, "render_kernel", recording)
    yield
    for source in printed:
        dawn.validate(source)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The only hub that this process knows, with an empty cache. It serves the oracle's cases."""
    with Hub(CASES) as server:
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield server
