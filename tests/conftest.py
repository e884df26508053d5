import pytest

from rlx_studio_wgpu import render
from support import dawn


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
