import pytest

from rlx_studio.lab.interpreter import tune_interpreter
from rlx_studio_wgpu import render
from support import dawn
from support.hub import Hub
from support.oracle import CASES

tune_interpreter()


@pytest.fixture(autouse=True)
def every_shader_passes_dawn(monkeypatch):
    """wgpu accepts WGSL that the standard forbids, so a second compiler reads all that we print."""
    printed, render_kernel = set(), render.render_kernel

    def recording(kernel, target):
        source = render_kernel(kernel, target)
        printed.add(source.text)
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
