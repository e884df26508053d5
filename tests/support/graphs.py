"""Building small graphs, and running them on the machine's adapter under any target."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from rlx_studio import CompileProfile
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.backend import find_backend, render_program
from rlx_studio.ir.builder import Builder
from rlx_studio.ir.leaves import Param, State
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import DType, Type
from rlx_studio.ir.weights import Literal

SCHEDULES = ["software", "plain", "subgroups"]

both_backends = pytest.mark.parametrize("backend", ["wgpu", "numpy"])


class Rendering:
    """A device that a test can hand a program straight from the compiler."""

    def __init__(self, device):
        self._real = device

    def __getattr__(self, name):
        return getattr(self._real, name)

    def load(self, program, state):
        if not isinstance(program, RenderedProgram):
            program = render_program(find_backend(self.adapter.backend), program)
        return self._real.load(program, state)


@cache
def device(backend="wgpu"):
    return Rendering(find_backend(backend).open())


def target(schedule):
    """A GPU's schedules run on a software adapter too, only slowly, and the other way round."""
    own = device().adapter.target
    return {
        "software": replace(own, software=True),
        "plain": Target(),
        "subgroups": replace(own, software=False),
    }[schedule]


def profile(*off, **settings):
    made = CompileProfile()
    for name in off:
        made = made.with_class(name, False)
    for key, value in settings.items():
        made = made.with_setting(key.replace("__", "."), value)
    return made


def assert_close(got, expected, bound=1e-4):
    assert got.shape == np.shape(expected)
    assert np.abs(got - expected).max() <= bound * np.abs(expected).max()


class Sketch(Builder):
    """A builder whose inputs and weights are seeded arrays, kept in float64 for the test's use."""

    def __init__(self):
        super().__init__("sketch")
        self.rng = np.random.default_rng(0)
        self.arrays, self.state = {}, {}

    def _draw(self, shape):
        return self.rng.standard_normal(shape, np.float32).astype(np.float64)

    def given(self, values):
        name = f"x{len(self.arrays)}"
        self.arrays[name] = values
        dtype = {"i": DType.I32, "b": DType.BOOL}.get(values.dtype.kind, DType.F32)
        return self.input(name, Type(values.shape, dtype)), values

    def random(self, *shape):
        return self.given(self._draw(shape))

    def weight(self, *shape):
        values = self._draw(shape)
        return self.add(Param(Literal.of(f"w{len(self.nodes)}", values))), values

    def cache(self, *shape):
        name = f"cache{len(self.state)}"
        self.state[name] = self._draw(shape)
        return self.add(State(name, Type(shape))), self.state[name]

    def compile(self, *outputs, using=None, on=None):
        graph = self.finish({f"y{index}": value for index, value in enumerate(outputs)})
        return compile_graph(graph, using or CompileProfile(), "prefill", on or target("software"))

    def run(self, compilation, position=0, backend="wgpu"):
        state = device(backend).allocate_state(self.state)
        executable = device(backend).load(compilation.program, state)
        return list(executable.run(self.arrays, position).values())


def statuses(compilation, class_id):
    return [str(x.status) for x in compilation.decisions if x.class_id == class_id]


def reasons(compilation, class_id):
    return [x.reason for x in compilation.decisions if x.class_id == class_id and x.reason]


def few_of(names, *quick):
    """All but the quick ones run only under `pytest -m exhaustive`."""
    return [x if x in quick else pytest.param(x, marks=pytest.mark.exhaustive) for x in names]
