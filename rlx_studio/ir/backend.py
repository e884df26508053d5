"""The backend protocols, and how backends are found."""

from collections.abc import Callable, Container, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import entry_points
from typing import NamedTuple, Protocol, cast, runtime_checkable

import numpy as np
import psutil

from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir.graph import Graph, Op
from rlx_studio.ir.program import Launch, Program
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.rendered import Source as Source
from rlx_studio.ir.target import Schedule, Target
from rlx_studio.ir.types import Array

ENTRY_POINT_GROUP = "rlx_studio.backends"

_NO_CODE = Source("// Studio cannot run this op, so it has no code.\n", (0, 0, 0), "opaque")


@dataclass(frozen=True)
class Adapter:
    backend: str
    name: str
    api: str
    target: Target
    driver: str = ""
    defect: str = ""
    """Why it is refused, if it is known to give wrong results."""

    def __str__(self) -> str:
        return f"{self.name} ({self.api}{', software' if self.target.software else ''})"


class LaunchTimes(NamedTuple):
    seconds: tuple[float, ...]
    """One for each launch, the timer's cost included."""
    timer_cost: float
    """What timing one launch adds to it, calibrated apart from any model."""
    host_clock: bool = False
    """Whether the host timed each launch in a submit of its own, for want of timestamps."""


class Executable(Protocol):
    """A program that is ready on a device."""

    def run(self, inputs: Mapping[str, Array], position: int = 0) -> dict[str, Array]:
        """One step, with its outputs read back."""

    def resume(self) -> dict[str, Array]:
        """The next step of a program with feedback, on what the last one left on the device."""

    def time_device(self) -> float | None:
        """Repeat the last step; its seconds on the device, or None if there is no such clock."""

    def time_launches(self) -> LaunchTimes | None:
        """Repeat the last step with each launch timed, or None if that cannot be done here."""


class Device(Protocol):
    adapter: Adapter

    def can_hold(self, nbytes: int) -> bool: ...

    def allocate_state(self, contents: Mapping[str, Array], on_host: Container[str] = ()) -> object:
        """State buffers by name, to be shared by the programs that are loaded with them."""

    def load(self, program: RenderedProgram, state: object) -> Executable:
        """Make ready the code that the program carries. A device never renders."""


@runtime_checkable
class RatedDevice(Protocol):
    """A device that can measure its arithmetic with code that does nothing else."""

    def peak_gflop_per_s(self, on_matrices: bool) -> float | None:
        """In f32, or on its subgroup matrices. None if it has no clock of its own."""


class Backend(Protocol):
    def render(self, program: Program) -> tuple[Source, ...]:
        """The source of each launch, which is what Studio shows and what a device is given."""

    def schedules(self, launch: Launch, target: Target) -> dict[str, list[Schedule]]:
        """For each schedule key in a launch: the one in force, then valid ones near it to try."""

    def adapters(self) -> list[Adapter]:
        """What there is here, best first. Those with a defect come last."""

    def choose(self, adapter: str | None = None) -> Adapter:
        """The adapter with that index or part of a name, or the best. Raises `NoAdapterError`."""

    def open(self, adapter: str | None = None) -> Device:
        """A device on the adapter that `choose` gives."""

    def install_adapter(self) -> str:
        """Fetch an adapter that needs no hardware, and say what was put where."""


Override = Callable[[Op, Sequence[Array]], Array | None]
"""Another result for an op on these operands, or None to leave it to the op."""


class Reference(Protocol):
    """The backend that every other is judged against."""

    def evaluate(
        self,
        graph: Graph,
        arrays: Mapping[str, Array],
        position: int,
        override: Override | None = None,
        floats: type[np.floating] = np.float64,
    ) -> dict[str, Array]:
        """Any graph's outputs in `floats`, unfused, from its inputs and state by name."""

    def evaluating(
        self, graph: Graph, arrays: Mapping[str, Array], position: int
    ) -> Generator[None, None, dict[str, Array]]:
        """`evaluate`, with a pause after each node."""


def render_program(backend: Backend, program: Program) -> RenderedProgram:
    """The one way from a program to a device. Rendering needs no adapter and reads no weight."""
    coded = tuple(launch for launch in program.launches if launch.kernel.branches)
    if len(coded) == len(program.launches):
        return RenderedProgram.of(program, backend.render(program))
    sources = iter(backend.render(replace(program, launches=coded)))
    return RenderedProgram.of(
        program, [next(sources) if x.kernel.branches else _NO_CODE for x in program.launches]
    )


def matching(adapters: Sequence[Adapter], wanted: str) -> list[int]:
    """The places of those that an index, or a part of a name, picks. There is at least one."""
    if wanted.isdecimal() and int(wanted) < len(adapters):
        return [int(wanted)]
    places = [at for at, adapter in enumerate(adapters) if wanted.lower() in str(adapter).lower()]
    if places and len(wanted) > 1:
        return places
    listed = "; ".join(f"[{index}] {adapter}" for index, adapter in enumerate(adapters))
    raise StudioError(f"no adapter matches {wanted!r}; choose from {listed}")


def fits_in_host_memory(nbytes: int) -> bool:
    """For a device that shares the machine's memory, and must leave half of it to the rest."""
    return bool(nbytes <= psutil.virtual_memory().total // 2)


def backend_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


@cache
def find_backend(name: str) -> Backend:
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        backend: Backend = entry.load()()
        return backend
    raise unknown("backend", name, backend_names())


def reference() -> Reference:
    return cast(Reference, find_backend("numpy"))
