"""A program cut into its distinct layers, to time a model that is too big for the device."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rlx_studio.ir.program import Buffer, BufferKind, Launch, Program
from rlx_studio.ir.regions import find_regions
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.types import Array, DType


@dataclass
class LayerProgram:
    program: RenderedProgram
    starts: list[int] = field(default_factory=list)
    """Where in the whole program's launches each run of this piece begins."""

    def arrays(self, kind: BufferKind) -> dict[str, Array]:
        """Seeded contents for its inputs or its state. Ids are 0, which every table has."""
        rng, arrays = np.random.default_rng(0), {}
        for buffer in self.program.buffers:
            if buffer.kind is kind:
                floats = buffer.type.format.computed is DType.F32
                arrays[buffer.name] = rng.standard_normal(buffer.type.shape, np.float32) * floats
        return arrays


def device_bytes(program: Program) -> int:
    return sum(x.type.nbytes for x in program.buffers if x.slot is None) + sum(program.slots)


def distinct_pieces(program: RenderedProgram) -> list[LayerProgram]:
    """Each run of launches under one top-level scope; runs of the same kernels count as one."""
    pieces: dict[Hashable, LayerProgram] = {}
    for region in find_regions(launch.scope for launch in program.launches):
        start = region.span.start
        launches = program.launches[start : region.span.stop]
        key = tuple((launch.kernel.bindings, launch.kernel.body.nodes) for launch in launches)
        if key not in pieces:
            pieces[key] = LayerProgram(_alone(program, launches, start))
        pieces[key].starts.append(start)
    return list(pieces.values())


def _alone(program: RenderedProgram, launches: Sequence[Launch], start: int) -> RenderedProgram:
    """What earlier launches would have left for these becomes an input."""
    used = {old: None for launch in launches for old in launch.buffers}
    indices = {old: new for new, old in enumerate(used)}
    written = {
        index
        for launch in launches
        for index, binding in zip(launch.buffers, launch.kernel.bindings, strict=True)
        if binding.written
    }

    def adapted(index: int) -> Buffer:
        buffer = program.buffers[index]
        if buffer.kind in (BufferKind.TEMPORARY, BufferKind.OUTPUT) and index not in written:
            return Buffer(f"{index}:{buffer.name}", BufferKind.INPUT, buffer.type)
        if buffer.state:
            return buffer._replace(slot=None, live=None)
        return buffer._replace(
            live=buffer.live and (buffer.live[0] - start, buffer.live[1] - start)
        )

    return RenderedProgram(
        program.target,
        tuple(map(adapted, used)),
        tuple(x._replace(buffers=tuple(indices[old] for old in x.buffers)) for x in launches),
        tuple(x._replace(buffer=indices[x.buffer]) for x in program.outputs if x.buffer in written),
        program.slots,
        (range(len(launches)),),
        kernels=program.kernels,
    )
