"""Inputs, outputs and commands on their way between the host and a GPU."""

import gc
from dataclasses import replace

import numpy as np
import pytest

from rlx_studio_wgpu.runtime import encoding, transfers
from support.graphs import Sketch, device, profile

both_libraries = pytest.mark.parametrize("backend", ["wgpu", "dawn"])


def adding(backend, size, launches=1):
    s = Sketch()
    x, _ = s.given(np.zeros(size))
    for _ in range(launches):
        x = x + 1.0
    on = replace(device(backend).adapter.target, software=False)
    program = s.compile(x, using=profile("elementwise_chains"), on=on).program
    return device(backend).load(program, {})


@both_libraries
def test_outputs_that_are_kept_outlast_later_steps_and_their_program(backend):
    executable = adding(backend, 8)
    kept = [executable.run({"x0": np.full(8, step)})["y0"][2:4] for step in range(4)]
    del executable
    gc.collect()
    adding(backend, 8).run({"x0": np.full(8, 99)})
    assert [x.tolist() for x in kept] == [[step + 1] * 2 for step in range(4)]


@both_libraries
def test_outputs_that_are_dropped_leave_their_memory_to_the_next_step(backend):
    executable = adding(backend, 8)
    (readback,) = executable._readbacks._idle
    for step in range(3):
        assert executable.run({"x0": np.full(8, step)})["y0"][0] == step + 1
    assert list(executable._readbacks._idle) == [readback]


@both_libraries
def test_a_large_input_is_copied_in_shares(backend, monkeypatch):
    monkeypatch.setattr(transfers, "BYTES_PER_THREAD", 64)
    monkeypatch.setattr(transfers, "_THREADS", 3)
    monkeypatch.delattr(transfers, "write")
    executable = adding(backend, (7, 11))
    for start in (0, 500):
        values = np.arange(start, start + 77.0).reshape(11, 7).T
        assert np.array_equal(executable.run({"x0": values})["y0"], values + 1)


@both_libraries
def test_a_long_step_that_was_encoded_ahead_reads_its_own_inputs(backend):
    executable = adding(backend, 4, launches := encoding.MANY_LAUNCHES)
    for step in range(5):
        assert executable.run({"x0": np.full(4, step)})["y0"].tolist() == [step + launches] * 4
