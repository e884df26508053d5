"""The worker's state, and loading programs. A job is a generator over a `WorkerState`."""

import math
import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from rlx_studio.errors import DeviceError, StudioError
from rlx_studio.ir.backend import Adapter, Device, Executable, Override, find_backend, reference
from rlx_studio.ir.builder import trace
from rlx_studio.ir.functions import F16_MAX
from rlx_studio.ir.leaves import State
from rlx_studio.ir.program import Program
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.types import Array
from rlx_studio.runtime.layer_programs import device_bytes

T = TypeVar("T")
Pausing = Generator[None, None, T]
"""Work that yields wherever a newer request may take the device from it."""

_ANSWER_CACHE_SIZE = 2
"""One for each phase of a decoder."""


class _Resumable(Generic[T]):
    def __init__(self, work: Pausing[T]) -> None:
        self.steps = self._finishing(work)

    def _finishing(self, work: Pausing[T]) -> Iterator[None]:
        self.result = yield from work


class WorkerState:
    """What a host keeps between jobs."""

    def __init__(self, backend: str, adapter: str | None) -> None:
        self._backend, self._adapter = backend, adapter
        self._answers: dict[Hashable, _Resumable[Any]] = {}
        self._busy_until = -math.inf

    def once(self, key: Hashable, work: Pausing[T]) -> Pausing[T]:
        """The result of `work`, shared by the jobs of one key, even if one is dropped midway."""
        if key is None:
            return (yield from work)
        answer: _Resumable[T] = self._answers.pop(key) if key in self._answers else _Resumable(work)
        self._answers = dict([*self._answers.items(), (key, answer)][-_ANSWER_CACHE_SIZE:])
        try:
            for _ in answer.steps:  # `yield from` would close it along with this job.
                yield
        except (Exception, KeyboardInterrupt):
            del self._answers[key]
            raise
        return answer.result

    def note_busy(self) -> None:
        """The device has just been under a sustained load."""
        self._busy_until = time.perf_counter()

    def forget_load(self) -> None:
        self._busy_until = -math.inf

    @property
    def idle_seconds(self) -> float:
        return time.perf_counter() - self._busy_until

    @property
    def adapter(self) -> Adapter:
        """Compiling needs only this, which is much quicker to get than a device."""
        return find_backend(self._backend).choose(self._adapter)

    @cached_property
    def device(self) -> Device:
        return find_backend(self._backend).open(self._adapter)

    def work(self, job: Callable[..., Iterator[T]], *arguments: object) -> Iterator[T]:
        """A lost device fails in whichever call comes next, so any failure has it tested."""
        try:
            yield from job(self, *arguments)
        except Exception as error:
            failed = isinstance(error, DeviceError)
            if "device" not in vars(self) or (not failed and _answers(self.device)):
                raise
            adapter, cause = self.device.adapter, str(error.__cause__ or error).strip()
            del self.device
            last_line = cause.rpartition("\n")[2].strip()
            raise DeviceError(f"{adapter} stopped working: {last_line}") from error


def _answers(device: Device) -> bool:
    try:
        device.allocate_state({"probe": np.zeros(1, np.float32)})
    except Exception:
        return False
    return True


def load(device: Device, program: RenderedProgram, state: object) -> Executable:
    if not device.can_hold(needed := device_bytes(program)):
        raise StudioError(f"this needs {needed / 2**30:.1f} GiB, more than {device.adapter} holds")
    return device.load(program, state)


def without_overflow(program: Program, outputs: dict[str, Array]) -> dict[str, Array]:
    """An operand beyond f16's range becomes NaN, and so does all that is computed from it."""
    if any(kernel.rounds_operands for kernel in {x.kernel for x in program.launches}):
        for name, values in outputs.items():
            if np.isnan(values.max()):
                raise StudioError(
                    f"the output {name!r} holds NaN, which is what an operand beyond f16's range"
                    f" (±{F16_MAX:,.0f}) gives under arithmetic.matmul; set that key to f32"
                )
    return outputs


def finite(outputs: dict[str, Array]) -> dict[str, Array]:
    """Minus infinity may mask some of an output."""
    for name, values in outputs.items():
        if not np.isfinite(values.max()):
            raise StudioError(f"the model's output {name!r} is not finite")
    return outputs


def allocate_state(
    device: Device, programs: Iterable[Program], contents: Mapping[str, Array] | None = None
) -> object:
    """The programs' state, each in its own form: zeros, or `contents` by plain name."""
    states = {x.state for program in programs for x in program.buffers if x.state}
    on_host = {state.name for state in states if state.on_host}
    return device.allocate_state(
        {state.name: initial_state(state, contents) for state in states}, on_host
    )


def initial_state(
    state: State, contents: Mapping[str, Array] | None, override: Override | None = None
) -> Array:
    if contents is None:
        return np.zeros(state.type.shape, state.type.dtype.numpy)
    if state.encodes is None:
        return contents[state.name]
    plain, encoder = state.encodes
    graph = trace(lambda x: x.apply(encoder), [plain.type])
    arrays = {"x0": initial_state(plain, contents, override)}
    return reference().evaluate(graph, arrays, 0, override)["result"]
