"""The device jobs of studies. Each is short, so that a study can stop between two."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from rlx_studio.ir.backend import Executable, RatedDevice
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.types import Array
from rlx_studio.lab.measurement import Change, Measurement
from rlx_studio.lab.timing import method
from rlx_studio.lab.timing.measuring import (
    RAISE_CLOCKS,
    SETTLED,
    TIMESTAMPED,
    raise_clocks,
    with_timestamps,
)
from rlx_studio.lab.timing.method import Budget, Loader, Round
from rlx_studio.lab.trial import Trial
from rlx_studio.runtime.worker_state import (
    Pausing,
    WorkerState,
    allocate_state,
    finite,
    load,
    without_overflow,
)

_BRIEF = Budget(0.05, 3)

Probe = tuple[RenderedProgram, Mapping[str, Array]]
"""A program with no weights, and its inputs."""


def outputs(
    worker: WorkerState, trial: Trial, program: RenderedProgram
) -> Iterator[dict[str, Array]]:
    yield trial.step(worker.device, program).outputs()


def compare(
    worker: WorkerState,
    trial: Trial,
    program: RenderedProgram,
    baseline: RenderedProgram,
    confidence: float,
) -> Iterator[tuple[float, Change] | None]:
    loaders = yield from _ready(worker, trial, program, baseline)
    software = worker.device.adapter.target.software
    result = yield from method.compare(*loaders, confidence, software=software)
    worker.note_busy()
    yield result


def race(
    worker: WorkerState, trial: Trial, program: RenderedProgram, baseline: RenderedProgram
) -> Iterator[tuple[list[Round], float] | None]:
    """The rounds, and how many seconds one took."""
    loaders = yield from _ready(worker, trial, program, baseline)
    start = time.perf_counter()
    rounds = yield from method.race(*loaders)
    worker.note_busy()
    yield rounds, (time.perf_counter() - start) / len(rounds)


def quick_time(
    worker: WorkerState, trial: Trial, program: RenderedProgram
) -> Iterator[Measurement | None]:
    """A step's times from a few runs, with the clocks raised."""
    step = trial.step(worker.device, program)
    finite(without_overflow(program, step.outputs()))
    yield from raise_clocks(worker, step.seconds)
    step_ms = yield from method.median_ms(step.seconds, _BRIEF)
    result = yield from with_timestamps(worker.device.adapter, step, step_ms, _BRIEF)
    worker.note_busy()
    yield result


def kernels_in_turns(
    worker: WorkerState, trial: Trial, program: RenderedProgram, baseline: RenderedProgram
) -> Iterator[Measurement | None]:
    """The times of both programs' launches. It is for a device whose clocks are still raised."""
    step, rival = (trial.step(worker.device, each) for each in (program, baseline))
    step_ms, adapter = 1e3 * step.seconds(), worker.device.adapter
    yield (yield from with_timestamps(adapter, step, step_ms, TIMESTAMPED, (baseline, rival)))


def start_cold(worker: WorkerState) -> Iterator[bool]:
    """The next measurement raises the clocks in full, whatever has run before it."""
    worker.forget_load()
    yield True


def probe(worker: WorkerState, probes: Sequence[Probe]) -> Iterator[list[float] | None]:
    """The least milliseconds that each takes on the device, its transfers left out.

    The first must be heavy enough to raise a GPU's clocks. The others alone would let them fall to
    half, so all take turns.
    """
    loaded = []
    for program, inputs in probes:
        loaded.append(load(worker.device, program, worker.device.allocate_state({})))
        loaded[-1].run(inputs)
        yield None
    software = worker.device.adapter.target.software
    if not software:
        yield from method.repeat(partial(_device_seconds, loaded[0]), RAISE_CLOCKS)
    turns = yield from method.repeat(
        lambda: list(map(_device_seconds, loaded)), _BRIEF if software else SETTLED
    )
    yield [1e3 * min(seconds) for seconds in zip(*turns, strict=True)]


def peak(worker: WorkerState, on_matrices: bool) -> Iterator[float]:
    """It follows `probe`, while the clocks are still raised. 0 if the device cannot say."""
    device = worker.device
    yield (isinstance(device, RatedDevice) and device.peak_gflop_per_s(on_matrices)) or 0.0


def _device_seconds(executable: Executable) -> float:
    if whole := executable.time_device():
        return whole
    each = executable.time_launches()
    return sum(max(x - each.timer_cost, 0) for x in each.seconds) if each else 0.0


def _ready(
    worker: WorkerState, trial: Trial, program: RenderedProgram, baseline: RenderedProgram
) -> Pausing[tuple[Loader, Loader]]:
    """Shaders are built and weights uploaded first, since the clocks fall meanwhile."""
    state = allocate_state(worker.device, [program, baseline], trial.state)
    ours, theirs = (trial.loader(worker.device, each, state) for each in (program, baseline))
    yield from raise_clocks(worker, ours())
    return ours, theirs
