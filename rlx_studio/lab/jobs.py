"""The work that needs a device. A job is a generator over a `Bench`, run by the device's host."""

import statistics
import time
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, Device, Executable, find_backend, reference
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import State
from rlx_studio.ir.program import BufferKind, Program
from rlx_studio.ir.types import Array
from rlx_studio.lab.accuracy import relative_error
from rlx_studio.lab.measurement import Accuracy, Measurement
from rlx_studio.lab.timing import Budget, Pausing, compare, median_ms, repeat

QUICK = Budget(0.02, 1)
RAISE_CLOCKS = Budget(1.0, 1)
"""A card that has idled for a few seconds runs at a fraction of its speed."""
SETTLED = Budget(0.5, 5)
COMPARED = Budget(1.0, 12)
TIMESTAMPED = Budget(0.25, 3)


class Bench:
    """What a host keeps between jobs."""

    def __init__(self, backend: str, adapter: str | None) -> None:
        self._backend, self._adapter = backend, adapter
        self.expected: dict[Hashable, dict[str, Array]] = {}

    @cached_property
    def device(self) -> Device:
        return find_backend(self._backend).open(self._adapter)


@dataclass(frozen=True)
class Trial:
    """One step to time and to check. Its caches are its own, filled with seeded values."""

    key: Hashable
    """Equal for trials that have the same reference outputs."""
    hir: Graph
    inputs: Mapping[str, Array]
    position: int

    @cached_property
    def state(self) -> dict[str, Array]:
        states = (node.op for node in self.hir.nodes if isinstance(node.op, State))
        seeded = ((op, np.random.default_rng(zlib.crc32(op.name.encode()))) for op in states)
        return {op.name: rng.standard_normal(op.type.shape, np.float32) for op, rng in seeded}


class _Step(NamedTuple):
    executable: Executable
    trial: Trial

    def outputs(self) -> dict[str, Array]:
        return self.executable.run(self.trial.inputs, self.trial.position)

    def seconds(self) -> float:
        start = time.perf_counter()
        self.outputs()
        return time.perf_counter() - start


def describe(bench: Bench) -> Iterator[Adapter]:
    yield bench.device.adapter


def run(bench: Bench, program: Program, inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    yield bench.device.load(program, _empty_state(bench.device, program)).run(inputs)


def generate(
    bench: Bench,
    prefill: Program,
    decode: Program,
    prompt: Sequence[int],
    count: int,
    stop: frozenset[int],
) -> Iterator[list[int]]:
    """Greedy tokens. Both programs are loaded over the same caches."""
    state = _empty_state(bench.device, prefill)
    executable, fed, tokens = bench.device.load(prefill, state), list(prompt), list[int]()
    while len(tokens) < count and not stop.intersection(tokens[-1:]):
        if len(tokens) == 1:
            executable = bench.device.load(decode, state)
        position = len(prompt) + len(tokens) - len(fed)
        outputs = _finite(executable.run({"input_ids": np.array([fed], np.int32)}, position))
        fed = [int(outputs["logits"][0, -1].argmax())]
        tokens += fed
    yield tokens


def measure(
    bench: Bench, trial: Trial, program: Program, baseline: Program | None, bound: float | None
) -> Iterator[Measurement | None]:
    """A provisional figure, then the settled one, then that with its accuracy if given a bound."""
    yield None
    device = bench.device
    state = device.allocate_state(trial.state)
    step = _Step(device.load(program, state), trial)
    outputs = _finite(step.outputs())
    quick = yield from median_ms(step.seconds, QUICK)
    yield (yield from _with_timestamps(device.adapter, step, quick, provisional=True))

    other = _Step(device.load(baseline, state), trial) if baseline else None
    if other:
        other.outputs()
    if not device.adapter.target.software:
        yield from repeat(step.seconds, RAISE_CLOCKS)
    if other:
        step_ms, change = yield from compare(step.seconds, other.seconds, COMPARED)
    else:
        step_ms, change = (yield from median_ms(step.seconds, SETTLED)), None
    settled = yield from _with_timestamps(device.adapter, step, step_ms, provisional=False)
    yield (settled := replace(settled, change=change))

    if bound is not None:
        if trial.key not in bench.expected:
            arrays = {**trial.inputs, **trial.state}
            bench.expected = {trial.key: reference().evaluate(trial.hir, arrays, trial.position)}
        error = relative_error(outputs, bench.expected[trial.key])
        yield replace(settled, accuracy=Accuracy(error, bound))


def _with_timestamps(
    adapter: Adapter, step: _Step, step_ms: float, provisional: bool
) -> Pausing[Measurement]:
    """Timestamps slow a step down, so they get runs of their own."""
    budget = QUICK if provisional else TIMESTAMPED
    whole = [x for x in (yield from repeat(step.executable.time_device, budget)) if x is not None]
    each = [x for x in (yield from repeat(step.executable.time_launches, budget)) if x is not None]
    gpu_ms = statistics.median(whole) * 1e3 if whole else None
    if not each:
        return Measurement(adapter, step_ms, gpu_ms, None, 0.0, provisional)
    cost = statistics.median(times.timer_cost for times in each)
    seconds = np.maximum(np.median([times.seconds for times in each], axis=0) - cost, 0)
    launch_ms = tuple((seconds * 1e3).tolist())
    return Measurement(adapter, step_ms, gpu_ms, launch_ms, cost * 1e3, provisional)


def _empty_state(device: Device, program: Program) -> object:
    states = (buffer for buffer in program.buffers if buffer.kind is BufferKind.STATE)
    return device.allocate_state({x.name: np.zeros(x.type.shape, np.float32) for x in states})


def _finite(outputs: dict[str, Array]) -> dict[str, Array]:
    for name, values in outputs.items():
        if not np.isfinite(values).all():
            raise StudioError(f"the model's output {name!r} is not finite")
    return outputs
