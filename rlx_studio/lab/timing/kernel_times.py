"""Each kernel's time in one program, under a label that finds the same kernel in another."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.program import Program


class KernelTime(NamedTuple):
    runs: int
    ms: float | None
    """Of one run, if it was timed."""


def labels(names: Iterable[str]) -> list[str]:
    """For kernels in the order that they first run. Namesakes are numbered from the second."""
    seen, found = Counter[str](), []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return found


def kernel_times(program: Program, launch_ms: Sequence[float] | None) -> dict[str, KernelTime]:
    runs = defaultdict[tuple[str, Kernel], list[int]](list)
    for index, launch in enumerate(program.launches):
        runs[launch.name, launch.kernel].append(index)
    return {
        label: KernelTime(len(indices), fmean(launch_ms[x] for x in indices) if launch_ms else None)
        for label, indices in zip(labels(name for name, _ in runs), runs.values(), strict=True)
    }
