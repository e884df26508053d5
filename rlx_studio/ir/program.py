"""A compiled model: buffers and an ordered list of launches. Backends see nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.leaves import State
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Array, BufferType
from rlx_studio.ir.weights import Weight


class BufferKind(StrEnum):
    INPUT = "input"
    WEIGHT = "weight"
    STATE = "state"
    TEMPORARY = "temporary"
    OUTPUT = "output"


class Buffer(NamedTuple):
    name: str
    kind: BufferKind
    type: BufferType
    weight: Weight | None = None
    slot: int | None = None
    """For a temporary, the allocation that it shares with others whose lives do not overlap."""
    live: tuple[int, int] | None = None
    """For a temporary, the launch that writes it and the last one that reads it."""
    state: State | None = None
    """State that lives on the host has a slot and a life too: it is copied in, and back out."""
    cut_from: Weight | None = None
    """For some rows of a weight, the whole of it, which is what a kernel's body reads."""


class Launch(NamedTuple):
    name: str
    """What it computes. The same launch of every layer has the same name."""
    scope: str
    kernel: Kernel
    buffers: tuple[int, ...]
    """For each of the kernel's bindings, an index into the program's buffers."""
    classes: tuple[str, ...]
    """The fusion classes that shaped it."""
    nodes: tuple[int, ...]
    """Its members in the fused graph. A view that several launches read is in each of them."""
    origin: tuple[int, ...]
    """The HIR nodes that those came from."""


class Output(NamedTuple):
    name: str
    buffer: int
    type: BufferType


@dataclass(frozen=True, eq=False)
class Program:
    target: Target
    buffers: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
    outputs: tuple[Output, ...]
    slots: tuple[int, ...]
    """The size in bytes of each allocation that temporaries share."""
    batches: tuple[range, ...]
    """The launches that go to the device together, in one submit each."""
    feedback: tuple[tuple[int, int | None], ...] = ()
    """Buffers that a step leaves in place for the next: each as an input, or as the position."""

    @property
    def submits(self) -> int:
        return len(self.batches)

    def collect(self, arrays: Iterable[Array]) -> dict[str, Array]:
        """Name the outputs' arrays. Outputs of one name are parts of it, along its last axis."""
        parts: dict[str, list[Array]] = {}
        for output, array in zip(self.outputs, arrays, strict=True):
            parts.setdefault(output.name, []).append(array.reshape(output.type.shape))
        return {name: np.concatenate(x, -1) if x[1:] else x[0] for name, x in parts.items()}

    def nbytes(self, kind: BufferKind) -> int:
        """The total size of one kind of buffer, before any sharing."""
        return sum(buffer.type.nbytes for buffer in self.buffers if buffer.kind is kind)
