"""Metal's rules, adapters with no timestamps, and the lavapipe that cuts loops short."""

import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from wgpu.backends.wgpu_native import GPUCommandEncoder, GPUQueue

from rlx_studio.errors import NoAdapterError, StudioError
from rlx_studio.lab.timing.measuring import QUICK, with_timestamps
from rlx_studio.views.tables.timing import kernel_total
from rlx_studio_wgpu.runtime import adapters, defects, native
from rlx_studio_wgpu.runtime.queues import MetalQueue
from support.stand_ins import StandIn, counting


def metal():
    return StandIn(["timestamp-query"], backend_type="Metal").open()


def measured(device):
    job = with_timestamps(device.adapter, counting(device, 3), 1.0, QUICK)
    while True:
        try:
            next(job)
        except StopIteration as end:
            return end.value


def script_ticks(monkeypatch, ticks):
    """Timestamp number `i` of each submit reads `ticks(i)`."""

    def resolve(encoder, queries, first, count, destination, offset):
        values = np.array([ticks(i) for i in range(count)], np.uint64)
        source = encoder._device.create_buffer_with_data(data=values, usage="COPY_SRC")
        copy = encoder.copy_buffer_to_buffer
        encoder.copy_buffer_to_buffer = lambda read, *rest: copy(
            source if read is destination else read, *rest
        )

    monkeypatch.setattr(GPUCommandEncoder, "resolve_query_set", resolve)


def test_ticks_are_scaled_by_their_period(monkeypatch):
    monkeypatch.setattr(native, "nanoseconds_per_tick", lambda _: 83.333)
    script_ticks(monkeypatch, lambda i: 5000 + 1200 * i)
    executable = counting(metal(), 3).executable
    assert executable.time_device() == pytest.approx(100e-6, rel=1e-4)
    assert executable.time_launches().seconds == pytest.approx([100e-6] * 3, rel=1e-4)


@pytest.mark.parametrize(
    "ticks",
    [lambda i: 0, lambda i: 900 * (i % 2), lambda i: 900 - i, lambda i: 900],
    ids=["zero", "no start", "backwards", "stopped"],
)
def test_unsound_timestamps_are_never_shown(monkeypatch, ticks):
    script_ticks(monkeypatch, ticks)
    measurement = measured(metal())
    assert (measurement.gpu_ms, measurement.host_clock) == (None, True)


@pytest.mark.parametrize("features", [[], ["timestamp-query"]])
def test_without_timestamps_the_host_times_each_kernel_and_says_so(monkeypatch, features):
    script_ticks(monkeypatch, lambda i: 1 + i)
    measurement = measured(StandIn(features).open())
    assert len(measurement.launch_ms) == 3
    assert (measurement.gpu_ms is None) == (not features)
    assert ("by the host's clock" in kernel_total(measurement).plain) == (not features)


class Flight:
    """Counts the passes that have been begun, and that nobody has yet waited for."""

    def __init__(self, monkeypatch):
        self.unsent, self.sent, self.most = Counter(), 0, 0
        for owner, name in (
            (GPUCommandEncoder, "begin_compute_pass"),
            (GPUCommandEncoder, "finish"),
            (GPUQueue, "submit"),
            (MetalQueue, "wait"),
            (native.HostBuffer, "map"),
        ):
            monkeypatch.setattr(owner, name, self._watching(name, getattr(owner, name)))

    def _watching(self, name, function):
        def watched(subject, *arguments, **options):
            result = function(subject, *arguments, **options)
            if name == "begin_compute_pass":
                self.unsent[subject] += 1
            elif name == "finish":
                self.unsent[result] = self.unsent.pop(subject, 0)
            elif name == "submit":
                self.sent += sum(self.unsent.pop(commands) for commands in arguments[0])
            else:
                self.sent = 0
            self.most = max(self.most, self.unsent.total() + self.sent)
            return result

        return watched


def test_metal_never_has_too_many_passes_in_flight(monkeypatch):
    device, flight = metal(), Flight(monkeypatch)
    step = counting(device, 600, "cuda_graphs")
    assert step.outputs()["y0"].tolist() == [600] * 4
    assert flight.most == 256
    assert len(step.executable.time_launches().seconds) == 600
    assert flight.most == 512  # The next step's are recorded meanwhile.


def old_lavapipe(monkeypatch, turns):
    if turns:
        monkeypatch.setattr(defects, "_turns_completed", lambda _: turns)
    stand_in = StandIn(adapter_type="CPU", description="Mesa 22.3.6 (LLVM 15.0.6)")
    return adapters.describe(stand_in), stand_in


def test_an_old_version_that_completes_a_long_loop_is_used(monkeypatch):
    adapter, _ = old_lavapipe(monkeypatch, turns=None)
    assert not adapter.defect


def test_a_lavapipe_that_cuts_loops_short_is_refused(monkeypatch):
    sound, old = adapters.choose_adapter(None), old_lavapipe(monkeypatch, turns=65534)
    monkeypatch.setattr(adapters, "find_adapters", lambda _: [old])
    with pytest.raises(NoAdapterError, match=r"Mesa 22\.3\.6 cuts long loops short.*driver"):
        adapters.choose_adapter(None)
    monkeypatch.setattr(adapters, "find_adapters", lambda _: [sound, old])
    with pytest.raises(StudioError, match="is refused"):
        adapters.choose_adapter("1")


def test_the_workaround_for_leaked_commands_goes_with_the_release_that_needs_it():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert any(x.startswith("wgpu>=0.33,") for x in project["project"]["dependencies"]), (
        "run scripts/soak.py on the new wgpu: if memory stays level, delete runtime/commands.py"
    )
