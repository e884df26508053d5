"""A program's launches, with those of one name and kernel gathered into a row."""

from collections import defaultdict
from typing import NamedTuple

from rich.text import Text

from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.program import Program
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.traffic import bytes_moved
from rlx_studio.views.text import bar, distinct, figure, line

HEADINGS = ("kernel", "runs", "µs each", "share", "~GB/s")
TRAFFIC_NOTE = "~ bytes estimated from shapes"


class KernelRow(NamedTuple):
    name: str
    launches: tuple[int, ...]
    classes: tuple[str, ...]
    origin: frozenset[int]
    nbytes: int
    """An estimate of what all its runs move."""
    ms: float | None
    """The time of all its runs."""
    share: float
    """Its part of the time of all kernels."""


def kernel_rows(program: Program, measurement: Measurement | None, past: int) -> list[KernelRow]:
    """In the order that they first run. `past` is how many tokens the caches hold."""
    named: dict[tuple[str, Kernel], list[int]] = defaultdict(list)
    for index, launch in enumerate(program.launches):
        named[launch.name, launch.kernel].append(index)
    timed = measurement.launch_ms if measurement else None
    total = sum(timed or ())
    rows = []
    for (name, _), indices in named.items():
        launches = [program.launches[index] for index in indices]
        ms = sum(timed[index] for index in indices) if timed else None
        rows.append(
            KernelRow(
                name,
                tuple(indices),
                distinct(class_id for launch in launches for class_id in launch.classes),
                frozenset(node for launch in launches for node in launch.origin),
                sum(bytes_moved(launch, past) for launch in launches),
                ms,
                ms / total if ms and total > 0 else 0.0,
            )
        )
    return rows


def kernel_cells(row: KernelRow, bar_width: int, largest_share: float) -> tuple[Text, ...]:
    """A cell under each of `HEADINGS`. The largest share fills the bar."""
    name, runs = line(row.name), line(f"×{len(row.launches)}", "cyan")
    absent = line("-", "dim")
    if row.ms is None:
        return name, runs, absent, absent, absent
    share = Text.assemble(
        (bar(row.share / (largest_share or 1), bar_width), "magenta"), f"{row.share:4.0%}"
    )
    rate = line(figure(row.nbytes / row.ms / 1e6)) if row.ms > 0 else absent
    return name, runs, line(figure(1000 * row.ms / len(row.launches))), share, rate
