"""The rendered program: a program with its code, which is both what is shown and what runs."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Self

from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.program import Launch, Program
from rlx_studio.ir.weight_layout import WeightLayout
from rlx_studio.ir.windows import windows


class Source(NamedTuple):
    """A kernel's code, as its backend runs it."""

    text: str
    grid: tuple[int, int, int]
    template: str
    workgroup_bytes: int = 0
    uses_position: bool = True
    """Whether the code may read the step's position, which is bound after the buffers."""
    edited: bool = False
    """Whether a user wrote it. A device must run such code with bounds checks on."""


class BoundRange(NamedTuple):
    """One of a shader's storage bindings. A buffer past the binding limit takes several."""

    buffer: int
    """An index into a kernel's bindings, or for a launch into the program's buffers."""
    span: range
    """The bytes that are bound."""
    written: bool


class RenderedKernel(NamedTuple):
    source: Source
    bindings: tuple[BoundRange, ...]

    @property
    def digest(self) -> str:
        """A hash of its code, grid and bindings, which is the same in every process."""
        spans = [(x.buffer, x.span.start, x.span.stop, x.written) for x in self.bindings]
        content = f"{self.source.grid}{spans}{self.source.text}"
        return hashlib.sha256(content.encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class RenderedProgram(Program):
    """All that a device, or a writer of files, needs. It is plain data, and pickles as such."""

    kernels: Mapping[Kernel, RenderedKernel] = field(kw_only=True)
    """The code of each distinct kernel."""

    @classmethod
    def of(cls, program: Program, sources: Sequence[Source]) -> Self:
        """With a source for each launch. Launches of one kernel that were given different sources
        each get a copy of that kernel."""
        kernels, launches = dict[Kernel, RenderedKernel](), list[Launch]()
        for launch, source in zip(program.launches, sources, strict=True):
            kernel = launch.kernel
            if kernel in kernels and kernels[kernel].source != source:
                kernel = replace(kernel)
            if kernel not in kernels:
                ranges = _ranges(kernel, program.target.binding_bytes)
                kernels[kernel] = RenderedKernel(source, ranges)
            launches.append(launch if kernel is launch.kernel else launch._replace(kernel=kernel))
        plain = {x.name: getattr(program, x.name) for x in fields(Program)}
        return replace(cls(**plain, kernels=kernels), launches=tuple(launches))

    @property
    def sources(self) -> tuple[Source, ...]:
        """The code of each launch."""
        return tuple(self.kernels[launch.kernel].source for launch in self.launches)

    @property
    def weight_layouts(self) -> dict[int, WeightLayout]:
        """For each buffer that holds a weight, its bytes on the device."""
        buffers = enumerate(self.buffers)
        return {index: WeightLayout(x.weight, x.type) for index, x in buffers if x.weight}

    def bound_ranges(self, launch: Launch) -> list[BoundRange]:
        """What a launch binds, in the order of its shader's bindings."""
        bindings = self.kernels[launch.kernel].bindings
        return [BoundRange(launch.buffers[slot], span, written) for slot, span, written in bindings]

    def with_sources(self, by_digest: Mapping[str, Source]) -> Self:
        """With other code for the kernels that have these digests, in every launch of them."""
        kernels = {
            kernel: own._replace(source=by_digest.get(own.digest, own.source))
            for kernel, own in self.kernels.items()
        }
        return replace(self, kernels=kernels)


def _ranges(kernel: Kernel, limit: int) -> tuple[BoundRange, ...]:
    return tuple(
        BoundRange(slot, span, kernel.bindings[slot].written)
        for slot, spans in enumerate(windows(kernel, limit))
        for span in spans
    )
