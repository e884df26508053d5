"""Each launch against its own definition in float64, on the inputs that the device gave it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.ir.backend import reference
from rlx_studio.ir.program import BufferKind, Launch, Output, Program
from rlx_studio.ir.types import Array, DType
from rlx_studio.lab.accuracy import relative_error
from rlx_studio.lab.bench import initial_state
from rlx_studio.lab.studies.rig import Rig

_WRITTEN = (BufferKind.TEMPORARY, BufferKind.OUTPUT)


def launch_errors(rig: Rig, compilation: Compilation) -> Iterator[tuple[Launch, float]]:
    """In order. Caches are not read back, so a wrong write to one shows in its first reader."""
    program, trial = compilation.program, rig.trial(compilation)
    seen = {int(x): values for x, values in rig.outputs(compilation, _exposed(program)).items()}
    last_writer = {
        index: number
        for number, launch in enumerate(program.launches)
        for index, binding in zip(launch.buffers, launch.kernel.bindings, strict=True)
        if binding.written
    }
    held = dict[int, Array]()

    def contents(index: int) -> Array:
        buffer = program.buffers[index]
        if index in held:
            return held[index]
        if buffer.weight:
            return (buffer.cut_from or buffer.weight).load()
        if buffer.state:
            return initial_state(buffer.state, trial.state)
        if buffer.kind is BufferKind.INPUT:
            return trial.inputs[buffer.name]
        return np.zeros(buffer.type.shape)

    for number, launch in enumerate(program.launches):
        bound = dict(zip((x.name for x in launch.kernel.bindings), launch.buffers, strict=True))
        arrays = {name: contents(index) for name, index in bound.items()}
        error = 0.0
        for name, value in reference().evaluate(launch.kernel.body, arrays, trial.position).items():
            index = bound[name]
            held[index] = value
            if index in seen and last_writer[index] == number:
                held[index] = seen[index].reshape(value.shape)
                if program.buffers[index].type.dtype.computed is DType.F32:
                    error = max(error, relative_error({name: held[index]}, {name: value}))
        yield launch, error


def _exposed(program: Program) -> Program:
    """The same launches, with every temporary kept apart and read back under its index."""
    buffers = tuple(
        x._replace(kind=BufferKind.OUTPUT, slot=None, live=None) if x.kind in _WRITTEN else x
        for x in program.buffers
    )
    outputs = tuple(Output(str(i), i, x.type) for i, x in enumerate(buffers) if x.kind in _WRITTEN)
    return replace(program, buffers=buffers, outputs=outputs, feedback=())
