"""Planting a fault in the text of shaders."""

import re
from contextlib import contextmanager

import pytest

from rlx_studio_wgpu import render


@contextmanager
def planted(pattern, replacement, template=None):
    """In every shader that is rendered inside it. Fails if the pattern was found in none."""
    printed, changed = render.render_kernel, []

    def faulty(kernel, target):
        source = printed(kernel, target)
        if template not in (None, source.template):
            return source
        text = re.sub(pattern, replacement, source.text)
        changed.append(text != source.text)
        return source._replace(text=text)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(render, "render_kernel", faulty)
        yield
    assert any(changed), f"no shader holds {pattern}"
