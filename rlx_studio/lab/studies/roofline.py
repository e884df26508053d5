"""Roofline analysis: a kernel's work, against the adapter's measured ceilings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from threading import Event
from typing import Literal, NamedTuple

import numpy as np

from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.builder import Value, trace
from rlx_studio.ir.program import Program
from rlx_studio.ir.types import Type
from rlx_studio.lab import device_jobs
from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.lab.timing.bytes_moved import bytes_moved
from rlx_studio.lab.timing.flops import operations
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.schedule.choice import uses_matrices

Bottleneck = Literal["launch", "memory", "arithmetic"]

CEILING_MARGIN = 1.15
"""A kernel can really be this much faster than a ceiling: one that only reads outruns a copy."""
UNDER_FLOOR = "a kernel's time is under its floor, which only noise or a cache can explain"

_CHAIN = 128


class Ceilings(NamedTuple):
    """Measured with a chain of tiny launches, a large copy, and loops of multiply-adds."""

    launch_ms: float
    gb_per_s: float
    gflop_per_s: float
    matrix_gflop_per_s: float | None = None
    """On subgroup matrices, if the adapter has them."""

    def arithmetic(self, on_matrices: bool) -> float:
        return (on_matrices and self.matrix_gflop_per_s) or self.gflop_per_s


class LaunchCost(NamedTuple):
    nbytes: int
    operations: int
    """Both are estimates, from shapes."""
    ms: float | None
    bound: Bottleneck | None = None
    """Which ceiling alone would make it take longest."""
    floor_ms: float | None = None
    """How long that is."""
    on_matrices: bool = False

    @property
    def gb_per_s(self) -> float | None:
        return self.nbytes / self.ms / 1e6 if self.ms else None

    @property
    def gflop_per_s(self) -> float | None:
        return self.operations / self.ms / 1e6 if self.ms else None

    @property
    def under_floor(self) -> bool:
        """Its time and the ceilings then disagree, and neither explains the other."""
        return self.ms is not None and self.ms * CEILING_MARGIN < (self.floor_ms or 0)


@dataclass(frozen=True)
class Analysis:
    ceilings: Ceilings | None
    """None on an adapter without timestamps, and for a device that is not here."""
    launches: tuple[LaunchCost, ...]
    """One for each of the program's."""

    @property
    def too_noisy(self) -> tuple[str, ...]:
        """As `Measurement.too_noisy`, for the times against the ceilings."""
        return (UNDER_FLOOR,) if any(cost.under_floor for cost in self.launches) else ()


_measured: dict[Adapter, Ceilings | None] = {}


def analyse(
    context: Context, program: Program, measurement: Measurement, _: Event
) -> Steps[Analysis]:
    if not context.elsewhere and context.adapter not in _measured:
        yield Progress(0, "measuring the adapter's ceilings")
        _measured[context.adapter] = _measure_ceilings(context)
    ceilings = None if context.elsewhere else _measured[context.adapter]
    past = context.workload.past
    times = measurement.launch_ms or [None] * len(program.launches)
    costs = (
        LaunchCost(
            bytes_moved(launch, past),
            operations(launch, past),
            ms,
            on_matrices=uses_matrices(launch.kernel, program.target),
        )
        for launch, ms in zip(program.launches, times, strict=True)
    )
    return Analysis(ceilings, tuple(bounded(cost, ceilings) for cost in costs))


def bounded(cost: LaunchCost, ceilings: Ceilings | None) -> LaunchCost:
    if ceilings is None:
        return cost
    floors: dict[Bottleneck, float] = {
        "launch": ceilings.launch_ms,
        "memory": cost.nbytes / ceilings.gb_per_s / 1e6,
        "arithmetic": cost.operations / ceilings.arithmetic(cost.on_matrices) / 1e6,
    }
    bound = max(floors, key=floors.__getitem__)
    return cost._replace(bound=bound, floor_ms=floors[bound])


def _measure_ceilings(context: Context) -> Ceilings | None:
    """The matmul raises the clocks, and gives the arithmetic rate of a backend that has no peak."""
    target, unfused = context.adapter.target, CompileProfile().with_setting("fusion.skip", True)
    elements = min(1 << (23 if target.software else 25), target.binding_bytes // 4)
    side = 384 if target.software else 2048

    def probe(work: Callable[..., Value], *shapes: tuple[int, ...]) -> device_jobs.Probe:
        program = context.render(
            context.compile_graph(trace(work, [Type(x) for x in shapes]), unfused)
        )
        rng = np.random.default_rng(0)
        return program, {f"x{i}": rng.random(shape, np.float32) for i, shape in enumerate(shapes)}

    probes = (
        probe(Value.matmul, (side, side), (side, side)),
        probe(lambda x: x.map("neg"), (elements,)),
        probe(lambda x: reduce(lambda y, _: y.map("tanh"), range(_CHAIN), x), (4,)),
    )
    matmul, copy, chain = context.call(device_jobs.probe, probes)
    if not (chain and copy and matmul):
        return None
    plain = context.call(device_jobs.peak, False) or 2 * side**3 / matmul / 1e6
    on_matrices = context.call(device_jobs.peak, True) if target.matrix else None
    return Ceilings(chain / _CHAIN, 8 * elements / copy / 1e6, plain, on_matrices)
