"""The NumPy backend: it runs each launch in float32, rounding to a buffer's format as it stores."""

import time
from collections.abc import Container, Generator, Mapping
from typing import cast

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter, LaunchTimes, Override, Source, fits_in_host_memory
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.printer import format_graph
from rlx_studio.ir.program import Buffer, BufferKind, Launch, Program
from rlx_studio.ir.target import Schedule, Target
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Weight
from rlx_studio_numpy.interpreter import interpret, interpreting

_ADAPTER = Adapter("numpy", "NumPy", "CPU", Target(software=True, binding_bytes=1 << 62))

_Weights = dict[tuple[Weight, Format], Array]


class NumpyBackend:
    def render(self, program: Program) -> tuple[Source, ...]:
        bodies = [launch.kernel.body for launch in program.launches]
        sources = {body: Source(format_graph(body), (1, 1, 1), "numpy") for body in set(bodies)}
        return tuple(sources[body] for body in bodies)

    def schedules(self, launch: Launch, target: Target) -> dict[str, list[Schedule]]:
        return {}

    def adapters(self) -> list[Adapter]:
        return [_ADAPTER]

    def choose(self, adapter: str | None = None) -> Adapter:
        if adapter is not None:
            raise StudioError(f"the numpy backend has no adapters to choose {adapter!r} from")
        return _ADAPTER

    def open(self, adapter: str | None = None) -> "NumpyDevice":
        self.choose(adapter)
        return NumpyDevice()

    def install_adapter(self) -> str:
        return "The numpy backend needs no adapter."

    def evaluate(
        self,
        graph: Graph,
        arrays: Mapping[str, Array],
        position: int,
        override: Override | None = None,
        floats: type[np.floating] = np.float64,
    ) -> dict[str, Array]:
        return interpret(graph, arrays, position, floats, override)

    def evaluating(
        self, graph: Graph, arrays: Mapping[str, Array], position: int
    ) -> Generator[None, None, dict[str, Array]]:
        return interpreting(graph, arrays, position, np.float64, None)


class NumpyDevice:
    adapter = _ADAPTER

    def __init__(self) -> None:
        self._weights: _Weights = {}

    def can_hold(self, nbytes: int) -> bool:
        return fits_in_host_memory(nbytes)

    def allocate_state(
        self, contents: Mapping[str, Array], on_host: Container[str] = ()
    ) -> dict[str, Array]:
        return dict(contents)

    def load(self, program: Program, state: object) -> "NumpyExecutable":
        kept, self._weights = self._weights, {}
        for buffer in program.buffers:
            if buffer.weight:
                key = (buffer.weight, buffer.type.format)
                held = kept[key] if key in kept else _stored(buffer.weight.load(), buffer)
                self._weights[key] = held
        return NumpyExecutable(program, self._weights, cast(dict[str, Array], state))


class NumpyExecutable:
    def __init__(self, program: Program, weights: _Weights, state: dict[str, Array]) -> None:
        self._program = program
        self._weights = weights
        self._state = state
        self._inputs: Mapping[str, Array] = {}
        self._position = 0
        self._left: dict[int, Array] = {}
        self._seconds: list[float] = []

    def run(self, inputs: Mapping[str, Array], position: int = 0) -> dict[str, Array]:
        self._inputs, self._position, self._seconds = inputs, position, []
        computed: dict[int, Array] = {}
        for index, launch in enumerate(self._program.launches):
            start = time.perf_counter()
            self._launch(launch, computed)
            self._seconds.append(time.perf_counter() - start)
            for used in launch.buffers:
                buffer = self._program.buffers[used]
                if buffer.live and buffer.live[1] == index and not buffer.state:
                    computed.pop(used, None)
        self._left = computed
        return self._program.collect(computed[output.buffer] for output in self._program.outputs)

    def resume(self) -> dict[str, Array]:
        inputs, position = dict(self._inputs), self._position
        for source, target in self._program.feedback:
            if target is None:
                position = int(self._left[source].item())
            else:
                inputs[self._program.buffers[target].name] = self._left[source]
        return self.run(inputs, position)

    def time_device(self) -> None:
        return None

    def time_launches(self) -> LaunchTimes:
        self.run(self._inputs, self._position)
        return LaunchTimes(tuple(self._seconds), timer_cost=0.0)

    def _launch(self, launch: Launch, computed: dict[int, Array]) -> None:
        names = (binding.name for binding in launch.kernel.bindings)
        bound = dict(zip(names, launch.buffers, strict=True))
        arrays = {}
        for name, index in bound.items():
            buffer = self._program.buffers[index]
            if buffer.weight:
                arrays[name] = self._weights[buffer.weight, buffer.type.format]
            elif buffer.kind is BufferKind.INPUT:
                arrays[name] = self._inputs[buffer.name]
            elif buffer.kind is BufferKind.STATE:
                arrays[name] = self._state[buffer.name]
            else:
                arrays[name] = computed.get(index, np.zeros(buffer.type.shape, np.float32))
        results = interpret(launch.kernel.body, arrays, self._position, np.float32)
        for name, result in results.items():
            buffer = self._program.buffers[bound[name]]
            stored = _stored(result, buffer)
            if buffer.kind is BufferKind.STATE:
                self._state[buffer.name] = stored
            computed[bound[name]] = stored


def _stored(values: Array, buffer: Buffer) -> Array:
    format = buffer.type.format
    is_exact = buffer.weight is not None and buffer.weight.format is format
    rounded = np.asarray(values, None if is_exact else format.numpy)
    return rounded.astype(format.computed.numpy, copy=False)
