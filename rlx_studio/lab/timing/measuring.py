"""The job that times a step and checks its outputs."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rlx_studio.ir.backend import Adapter, Device, LaunchTimes
from rlx_studio.ir.program import BufferKind
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.numerics.assessment import Criteria, assessment
from rlx_studio.lab.timing.kernel_times import kernel_times
from rlx_studio.lab.timing.method import Budget, Timed, compare, median_ms, repeat
from rlx_studio.lab.trial import Step, Trial
from rlx_studio.runtime.layer_programs import LayerProgram, device_bytes, distinct_pieces
from rlx_studio.runtime.worker_state import (
    Pausing,
    WorkerState,
    allocate_state,
    finite,
    load,
    without_overflow,
)

QUICK = Budget(0.02, 1)
RAISE_CLOCKS = Budget(1.0, 1)
"""A card that has idled for a few seconds runs at a fraction of its speed."""
SETTLED = Budget(0.5, 5)
TIMESTAMPED = Budget(0.25, 3)


def measure(
    worker: WorkerState,
    trial: Trial,
    program: RenderedProgram,
    baseline: RenderedProgram | None,
    criteria: Criteria | None,
) -> Iterator[Measurement | None]:
    """A provisional figure, then the settled one, then that with its accuracy if one is asked."""
    yield None
    device = worker.device
    edited = frozenset(index for index, source in enumerate(program.sources) if source.edited)
    if not device.can_hold(device_bytes(program)):
        yield replace((yield from _estimate(device, program, trial.position)), edited=edited)
        return
    state = allocate_state(device, filter(None, (program, baseline)), trial.state)
    step = Step(device.load(program, state), trial.inputs, trial.position)
    finite(without_overflow(program, step.outputs()))
    quick = yield from median_ms(step.seconds, QUICK)
    yield replace((yield from with_timestamps(device.adapter, step, quick, QUICK)), edited=edited)

    if baseline:  # Its shaders are built now, while the clocks may fall.
        theirs = load(device, baseline, state).run(trial.inputs, trial.position)
        baseline = baseline if all(np.isfinite(x.max()) for x in theirs.values()) else None
    yield from raise_clocks(worker, step.seconds)
    if baseline:
        loaders = [trial.loader(device, each, state) for each in (program, baseline)]
        software = device.adapter.target.software
        step_ms, change = yield from compare(loaders[0], loaders[1], software=software)
    else:
        step_ms, change = (yield from median_ms(step.seconds, SETTLED)), None
    rival = (
        (baseline, step._replace(executable=load(device, baseline, state))) if baseline else None
    )
    settled = yield from with_timestamps(device.adapter, step, step_ms, TIMESTAMPED, rival)
    worker.note_busy()
    yield (settled := replace(settled, change=change, edited=edited))

    if criteria:
        accuracy = (yield from assessment(worker, trial, program, criteria)).accuracy
        yield replace(settled, accuracy=accuracy, change=change if accuracy.passed else None)


def raise_clocks(worker: WorkerState, step: Timed) -> Pausing[None]:
    """Clocks follow the share of time under load, so many short pauses lower them as one long one
    does. Each pause is made up for by a load of its own length."""
    if not worker.device.adapter.target.software:
        yield from repeat(step, Budget(min(worker.idle_seconds, RAISE_CLOCKS.seconds), 1))


def _estimate(device: Device, program: RenderedProgram, position: int) -> Pausing[Measurement]:
    """Each piece's time on the device as often as it runs, plus one submit and readback."""
    timed = []
    for piece in distinct_pieces(program):
        timed.append((piece, (yield from _time_piece(device, piece, position))))
    last = timed[-1][1]
    busy = [(x.step_ms if x.gpu_ms is None else x.gpu_ms) * len(piece.starts) for piece, x in timed]
    runs = sorted((start, x.launch_ms or ()) for piece, x in timed for start in piece.starts)
    launch_ms = tuple(ms for _, times in runs for ms in times)
    return replace(
        last,
        step_ms=sum(busy) + last.step_ms - (last.gpu_ms or last.step_ms),
        gpu_ms=last.gpu_ms and sum(busy),
        launch_ms=launch_ms if len(launch_ms) == len(program.launches) else None,
        estimated=True,
    )


def _time_piece(device: Device, piece: LayerProgram, position: int) -> Pausing[Measurement]:
    executable = load(device, piece.program, device.allocate_state(piece.arrays(BufferKind.STATE)))
    step = Step(executable, piece.arrays(BufferKind.INPUT), position)
    step.outputs()
    if not device.adapter.target.software:
        yield from repeat(step.seconds, RAISE_CLOCKS)
    step_ms = yield from median_ms(step.seconds, SETTLED)
    return (yield from with_timestamps(device.adapter, step, step_ms, TIMESTAMPED))


def with_timestamps(
    adapter: Adapter,
    step: Step,
    step_ms: float,
    budget: Budget,
    baseline: tuple[RenderedProgram, Step] | None = None,
) -> Pausing[Measurement]:
    """Timestamps slow a step down, so they get runs of their own. A baseline's take turns."""
    provisional, steps = budget is QUICK, [step, baseline[1]] if baseline else [step]
    if baseline:
        baseline[1].outputs()
    whole = [x for x in (yield from repeat(step.executable.time_device, budget)) if x is not None]
    turns = yield from repeat(lambda: [x.executable.time_launches() for x in steps], budget)
    gpu_ms = statistics.median(whole) * 1e3 if whole else None
    launch_ms, timer_ms, by_host = _launch_medians([turn[0] for turn in turns])
    before = baseline and kernel_times(baseline[0], _launch_medians([x[1] for x in turns])[0])
    measured = Measurement(adapter, step_ms, gpu_ms, launch_ms, timer_ms, provisional)
    return replace(measured, host_clock=by_host, before=before)


def _launch_medians(
    runs: Sequence[LaunchTimes | None],
) -> tuple[tuple[float, ...] | None, float, bool]:
    """In ms, each launch's time and the timer's cost; and whether the host's clock gave them."""
    if not (each := [times for times in runs if times is not None]):
        return None, 0.0, False
    by_host = all(times.host_clock for times in each)
    each = [times for times in each if times.host_clock == by_host]
    cost = statistics.median(times.timer_cost for times in each)
    seconds = np.maximum(np.median([times.seconds for times in each], axis=0) - cost, 0)
    return tuple((seconds * 1e3).tolist()), cost * 1e3, by_host
