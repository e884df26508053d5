"""The target: what a device can do, as a value. Rules and schedules read this, never a device."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Schedule = tuple[tuple[str, int], ...]
"""Values for a kernel template's fields, in the order of their names."""


class MatrixShape(NamedTuple):
    """The square f16 matrices that a subgroup multiplies in one step, into f32 sums."""

    size: int
    lanes: int
    """The threads of that subgroup."""


@dataclass(frozen=True)
class Target:
    """The defaults are what WebGPU guarantees everywhere."""

    software: bool = False
    """A CPU behind the API, where barriers are slow and threads few."""
    metal: bool = False
    subgroups: bool = False
    f16: bool = False
    timestamps: bool = False
    storage_buffers: int = 8
    binding_bytes: int = 128 << 20
    workgroup_bytes: int = 16 << 10
    workgroup_threads: int = 256
    workgroups_per_dimension: int = 65535
    passes_in_flight: int = 256
    """How many one program may have recorded and not yet finished. Metal loses the device at about
    1,300, and a comparison keeps several programs loaded."""
    schedules: tuple[tuple[str, Schedule], ...] = ()
    """Those that a profile sets in place of the templates' own, by the backend's keys."""
    dialect: Literal["standard", "wgpu"] = "standard"
    """Browsers and Dawn take standard WGSL, which needs `enable subgroups;`. wgpu rejects that."""
    integer_dots: bool = False
    """Whether shaders have a dot product of four signed bytes."""
    cores: int = 128
    """The GPU's width in units of 128 lanes, such as NVIDIA's multiprocessors, to the nearest power
    of two. Too high a figure costs less than too low a one, so the default is the widest card's."""
    matrix: MatrixShape | None = None
    """Its subgroup matrices, which are what a GPU's tensor cores multiply."""

    @property
    def resident_threads(self) -> int:
        """How many threads the GPU needs at once to hide the wait for memory."""
        return 1024 * self.cores

    @property
    def intermediate_bytes(self) -> int:
        """The half of workgroup memory that a chain's stages may pass results through."""
        return self.workgroup_bytes // 2
