"""What the Dawn backend does differently: its extra, and its bounds checks."""

import numpy as np
import pytest

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import find_backend, render_program
from rlx_studio_wgpu.runtime import adapters, library
from rlx_studio_wgpu.runtime.device import BOUNDS_CHECKS
from support.graphs import Sketch, assert_close


def test_without_the_extra_it_has_no_adapter_and_names_the_extra(monkeypatch):
    monkeypatch.setattr(library, "find_spec", lambda _: None)
    monkeypatch.setattr(adapters, "find_library", library.find_library.__wrapped__)
    monkeypatch.setattr(adapters, "find_adapters", adapters.find_adapters.__wrapped__)
    assert find_backend("dawn").adapters() == []
    with pytest.raises(StudioError, match=r"pip install 'rlx-studio\[dawn\]'"):
        find_backend("dawn").open()


def test_an_edited_shader_runs_with_bounds_checks_on_the_same_state(monkeypatch):
    monkeypatch.delenv(BOUNDS_CHECKS)
    s, backend = Sketch(), find_backend("dawn")
    device, (cache, held) = backend.open(), s.cache(1, 2, 4)
    program = render_program(backend, s.compile(cache.map("exp"), on=device.adapter.target).program)
    state = device.allocate_state(s.state)
    assert_close(device.load(program, state).run({})["y0"], np.exp(held))
    assert not device.bounds_checks

    (kernel,) = program.kernels.values()
    text = kernel.source.text.replace("state0[element]", "state0[element + 100000000u]")
    edited = program.with_sources({kernel.digest: kernel.source._replace(text=text, edited=True)})
    got = device.load(edited, state).run({})["y0"]
    assert device.bounds_checks and not np.allclose(got, np.exp(held))
    assert_close(device.load(program, state).run({})["y0"], np.exp(held))
