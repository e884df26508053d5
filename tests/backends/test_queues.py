"""Waiting for the GPU. This machine's adapter does the work, on the clock of a simulated one."""

from types import SimpleNamespace

import pytest
from wgpu.backends.wgpu_native import GPUBuffer, GPUCommandEncoder, GPUQueue

from rlx_studio import CompileProfile, Session
from rlx_studio.errors import DeviceError
from rlx_studio.lab import trial
from rlx_studio_wgpu import WgpuBackend
from rlx_studio_wgpu.runtime import native, queues, resources, timer
from support.oracle import CASES
from support.stand_ins import StandIn, counting

LATENCY, POLL, OVERSLEEP = 150e-6, 2e-6, 250e-6
NAP = 1.25e-3
"""wgpu-hal 29 blocks on Metal by sleeping 1 ms in a loop, which has been measured at about this."""


class Gpu:
    """Behaves as wgpu's source and issues say of Metal: a blocking wait naps between looks, and
    never ends once a command buffer was killed. A poll takes such a one for finished."""

    def __init__(self, monkeypatch, metal=True):
        self.now = self.done = self.asleep = self.longest_pass = 0.0
        self.launch_seconds, self.killed, self.doomed = 0.0, False, None
        self._metal, self._costs = metal, {}
        clock = SimpleNamespace(perf_counter=lambda: self.now, sleep=self._sleep)
        for module in (native, queues, timer, trial):
            monkeypatch.setattr(module, "time", clock)
        self._real = {}
        for owner, name, stand_in in (
            (native, "poll", self._poll),
            (native, "record_pass", self._record_pass),
            (GPUCommandEncoder, "finish", self._finish),
            (GPUCommandEncoder, "copy_buffer_to_buffer", self._unless_doomed("copy")),
            (GPUQueue, "write_buffer", self._unless_doomed("write")),
            (GPUQueue, "submit", self._submit),
            (GPUQueue, "on_submitted_work_done_sync", self._blocking),
            (GPUQueue, "read_buffer", self._blocking),
            (GPUBuffer, "map_sync", self._blocking),
        ):
            real = getattr(owner, name)
            monkeypatch.setattr(owner, name, lambda *a, f=stand_in, r=real, **k: f(r, *a, **k))

    def open(self, *features):
        self.device = StandIn(features, backend_type="Metal" if self._metal else "Vulkan").open()
        return self.device

    def kill(self, kind, after=0):
        """The pass that is recorded after so many more, or every copy or write until a submit."""
        self.doomed, self._spared = kind, after

    def _sleep(self, seconds):
        self.now += seconds + OVERSLEEP
        self.asleep += seconds + OVERSLEEP

    def _blocking(self, real, *arguments):
        assert not self.killed, "this wait would never end"
        while self.now < self.done:
            self.now = self.now + NAP if self._metal else self.done
        return real(*arguments)

    def _poll(self, real, device, block):
        if block:
            return self._blocking(real, device, True)
        self.now += POLL
        return self.now >= self.done and real(device, True)

    def _record_pass(self, real, encoder, dispatches, **options):
        ours = getattr(self.device._queue, "_add", None)
        cost = self.launch_seconds * sum(x is not ours for x in dispatches)
        self._costs[encoder] = self._costs.get(encoder, 0) + cost
        self.longest_pass = max(self.longest_pass, cost)
        if self.doomed == "pass":
            self._spared -= 1
            if self._spared < 0:
                dispatches, self.doomed, self.killed = dispatches[:1], None, True
        real(encoder, dispatches, **options)

    def _finish(self, real, encoder):
        commands = real(encoder)
        self._costs[commands] = self._costs.pop(encoder, 0)
        return commands

    def _submit(self, real, queue, commands):
        real(queue, commands)
        self.done = max(self.done, self.now + LATENCY) + sum(map(self._costs.pop, commands))
        if self.killed:
            self.doomed = None

    def _unless_doomed(self, kind):
        def call(real, *arguments):
            if self.doomed == kind:
                self.killed = True
            else:
                real(*arguments)

        return call


@pytest.fixture
def gpu(monkeypatch):
    return Gpu(monkeypatch)


@pytest.mark.parametrize("ms", [0.3, 4.0, 7.6, 8.0, 8.7, 8.8, 700])
def test_on_metal_a_step_takes_its_own_time(gpu, ms):
    device = gpu.open()
    gpu.launch_seconds = ms / 1e3
    assert counting(device, 1).seconds() == pytest.approx(LATENCY + ms / 1e3, rel=0.003, abs=POLL)


@pytest.mark.parametrize("metal", [True, False])
@pytest.mark.parametrize("microseconds", [3, 10, 60, 140, 5000])
def test_the_host_s_clock_gives_a_kernel_its_own_time(monkeypatch, metal, microseconds):
    gpu = Gpu(monkeypatch, metal)
    executable = counting(gpu.open(), 2).executable
    gpu.launch_seconds = seconds = microseconds / 1e6
    times = executable.time_launches()
    expected = pytest.approx([seconds] * 2, rel=1e-3, abs=POLL / 8)
    assert [x - times.timer_cost for x in times.seconds] == expected
    assert gpu.longest_pass < 0.01


def test_on_metal_a_long_wait_leaves_the_core_idle(gpu):
    device = gpu.open()
    gpu.launch_seconds = 60
    counting(device, 1)
    assert gpu.asleep > 59.8


@pytest.mark.parametrize(
    ("lost", "after", "off"),
    [("write", 0, ()), ("copy", 0, ()), ("pass", 0, ()), ("pass", 1, ["cuda_graphs"])],
)
def test_on_metal_a_killed_step_is_an_error_though_the_last_left_the_right_numbers(
    gpu, lost, after, off
):
    step = counting(gpu.open(), 3, *off)
    if lost == "pass":  # A step's passes are recorded during the one before.
        gpu.kill(lost, after)
        step.executable._encoding._ahead.clear()
        step.executable._encoding.encode_ahead()
        gpu.doomed = None
    else:
        gpu.kill(lost)
    with pytest.raises(DeviceError, match="dropped some of the GPU's work"):
        step.outputs()


@pytest.mark.parametrize("features", [[], ["timestamp-query"]])
def test_on_metal_a_killed_kernel_gets_no_time(gpu, features):
    executable = counting(gpu.open(*features), 9).executable
    gpu.kill("pass", after=6)
    with pytest.raises(DeviceError, match="dropped"):
        executable.time_launches()


def llama(gpu, monkeypatch):
    """Its caches live on the host, and its weights are sent in several submits."""
    adapter = gpu.open().adapter
    monkeypatch.setattr(WgpuBackend, "choose", lambda *_: adapter)
    monkeypatch.setattr(WgpuBackend, "open", lambda *_: gpu.open())
    monkeypatch.setattr(resources, "UPLOAD_BYTES_IN_FLIGHT", 1 << 14)
    profile = CompileProfile().with_class("host_resident_kv", True)
    return Session(CASES / "llama", profile=profile, isolate=False)


@pytest.mark.slow
def test_on_metal_a_lost_upload_is_reported_and_the_next_run_starts_afresh(gpu, monkeypatch):
    session = llama(gpu, monkeypatch)
    gpu.kill("write")
    with pytest.raises(DeviceError, match=r"stopped working: .*dropped"):
        session.generate([1, 2, 3], 4)
    # Since `gpu.killed` stays true, any blocking wait in this run would fail it.
    on_numpy = Session(CASES / "llama", backend="numpy", isolate=False)
    assert session.generate([1, 2, 3], 4) == on_numpy.generate([1, 2, 3], 4)
