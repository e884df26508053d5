"""A trial: one step of a model with its inputs and caches, for a device or for the reference."""

import pickle
import time
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from rlx_studio.ir.backend import Device, Executable, reference
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import State
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.types import Array
from rlx_studio.lab.timing.method import Loader, Timed
from rlx_studio.models.model import DEFAULT_TOKENS, Model, Workload
from rlx_studio.runtime.host import Pickled
from rlx_studio.runtime.worker_state import allocate_state, finite, load, without_overflow


class Prompt(NamedTuple):
    """The prefill that comes before a step."""

    tokens: int
    pickled: bytes = b""
    """Its graph and inputs. Every toggle sends them, and only the first check opens them."""

    @classmethod
    def before(cls, model: Model, step: Workload) -> Self | None:
        """None if there is a past that this model has no prefill for."""
        if not step.past:
            return cls(0)
        if not model.generates:
            return None
        prefill = model.workload("prefill", step.batch, min(step.past, DEFAULT_TOKENS))
        contents = model.graph(prefill), model.example_inputs(prefill)
        return cls(prefill.seq, Pickled(pickle.dumps(contents)))

    def open(self) -> tuple[Graph, dict[str, Array]]:
        graph, inputs = pickle.loads(self.pickled)
        return graph, inputs


@dataclass(frozen=True)
class Trial:
    """One step to time and to check. Its caches are its own."""

    key: Hashable
    """Equal for trials that have the same reference outputs, or None if no other has."""
    hir: Graph
    inputs: Mapping[str, Array]
    position: int
    prompt: Prompt | None = None
    """What fills its caches for a check."""
    caches: Mapping[str, Array] | None = None
    """Without these they hold seeded noise, which serves for timing."""

    @cached_property
    def state(self) -> Mapping[str, Array]:
        return _seeded(states(self.hir)) if self.caches is None else self.caches

    def reference(self, graph: Graph, given: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """The outputs of its graph, or of one made from that, in float64."""
        arrays = {**(given or {}), **self.inputs, **self.state}
        return reference().evaluate(graph, arrays, self.position)

    def step(self, device: Device, program: RenderedProgram) -> "Step":
        """The program, loaded over fresh caches."""
        state = allocate_state(device, [program], self.state)
        return Step(load(device, program, state), self.inputs, self.position)

    def loader(self, device: Device, program: RenderedProgram, state: object) -> Loader:
        def fresh() -> Timed:
            step = Step(load(device, program, state), self.inputs, self.position)
            finite(without_overflow(program, step.outputs()))
            return step.seconds

        return fresh


def empty_states(graph: Graph) -> dict[str, Array]:
    return {x.name: np.zeros(x.type.shape, x.type.dtype.numpy) for x in states(graph)}


def states(graph: Graph) -> tuple[State, ...]:
    return tuple(node.op for node in graph.nodes if isinstance(node.op, State))


@lru_cache(1)
def _seeded(states: tuple[State, ...]) -> dict[str, Array]:
    """Every toggle wants the same values, and drawing them takes as long as its compile."""
    seeded = ((op, np.random.default_rng(zlib.crc32(op.name.encode()))) for op in states)
    return {op.name: rng.standard_normal(op.type.shape, np.float32) for op, rng in seeded}


class Step(NamedTuple):
    executable: Executable
    inputs: Mapping[str, Array]
    position: int

    def outputs(self) -> dict[str, Array]:
        return self.executable.run(self.inputs, self.position)

    def seconds(self) -> float:
        start = time.perf_counter()
        self.outputs()
        return time.perf_counter() - start
