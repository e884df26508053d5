"""A program's launches, with those of one name and kernel gathered into a row."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rich.text import Text

from rlx_studio.compiler.layers.folded import FoldedForm, RepeatedLaunch
from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.rendered import Source
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.studies.roofline import Analysis
from rlx_studio.lab.timing.bytes_moved import bytes_moved
from rlx_studio.lab.timing.kernel_times import KernelTime
from rlx_studio.views.text import bar, distinct, figure, line

HEADINGS = ("kernel", "runs", "µs each", "share", "~GB/s")
TRAFFIC_NOTE = "~ bytes estimated from shapes"
KERNEL_CHANGE_NOTE = "Kernels' times are medians of runs taken in turns, with no interval."
EDITED = "✎"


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
    edited: bool = False
    wrong: bool = False
    """Whether its time is of a step that gave wrong numbers."""

    @property
    def title(self) -> str:
        return marked(self.name, self.edited)

    @property
    def time(self) -> KernelTime:
        runs = len(self.launches)
        return KernelTime(runs, None if self.ms is None else self.ms / runs)


def marked(name: str, edited: bool) -> str:
    return f"{EDITED} {name}" if edited else name


def with_edits_marked(rows: Iterable[KernelRow], sources: Sequence[Source]) -> list[KernelRow]:
    """For rows that have no measurement to say which are edited."""
    edited = {index for index, source in enumerate(sources) if source.edited}
    return [x if edited.isdisjoint(x.launches) else x._replace(edited=True) for x in rows]


def kernel_change(before: KernelTime | None, after: KernelTime | None) -> Text:
    if before is None or after is None:
        return line("gone" if before else "new", "cyan")
    if not (before.ms and after.ms):
        return line("-", "dim")
    return line(f"{after.ms / before.ms - 1:+.0%}".replace("-", "−"))


def before_and_after(row: KernelRow, before: KernelTime | None) -> Text:
    """Of a kernel that was timed."""
    each = f"{figure(1000 * (row.time.ms or 0))} µs"
    text = Text.assemble("this kernel: ", (each, "strike" if row.wrong else "bold"))
    text.append(f" ×{row.time.runs}", "cyan")
    return text.append(f", was {figure(1000 * before.ms)} µs") if before and before.ms else text


def kernel_rows(folded: FoldedForm, measurement: Measurement | None, past: int) -> list[KernelRow]:
    """In the order that they first run. `past` is how many tokens the caches hold."""
    named: dict[tuple[str, Kernel], list[RepeatedLaunch]] = defaultdict(list)
    for each in folded.repeated_launches:
        named[each.launch.name, each.launch.kernel].append(each)
    return [_row(name, found, measurement, past) for (name, _), found in named.items()]


def grouped_rows(
    folded: FoldedForm,
    measurement: Measurement | None,
    past: int,
    labels: Callable[[RepeatedLaunch], Iterable[str]],
) -> list[KernelRow]:
    """A row for each label. A launch counts under all of its labels."""
    named: dict[str, list[RepeatedLaunch]] = defaultdict(list)
    for each in folded.repeated_launches:
        for name in labels(each):
            named[name].append(each)
    return [_row(name, found, measurement, past) for name, found in named.items()]


def _row(
    name: str, launches: list[RepeatedLaunch], measurement: Measurement | None, past: int
) -> KernelRow:
    indices = sorted(index for each in launches for index in each.indices)
    timed = measurement.launch_ms if measurement else None
    ms, total = sum(timed[index] for index in indices) if timed else None, sum(timed or ())
    return KernelRow(
        name,
        tuple(indices),
        distinct(class_id for each in launches for class_id in each.launch.classes),
        frozenset[int]().union(*(each.origin for each in launches)),
        sum(bytes_moved(each.launch, past) * len(each.indices) for each in launches),
        ms,
        ms / total if ms and total > 0 else 0.0,
        measurement is not None and not measurement.edited.isdisjoint(indices),
        measurement is not None and measurement.wrong,
    )


def kernel_cells(row: KernelRow, bar_width: int, largest_share: float) -> tuple[Text, ...]:
    """A cell under each of `HEADINGS`. The largest share fills the bar."""
    name, runs = line(row.title), line(f"×{len(row.launches)}", "cyan")
    absent = line("-", "dim")
    if row.ms is None:
        return name, runs, absent, absent, absent
    share = Text.assemble(
        (bar(row.share / (largest_share or 1), bar_width), "magenta"), f"{row.share:4.0%}"
    )
    rate = line(figure(row.nbytes / row.ms / 1e6)) if row.ms > 0 else absent
    each = line(figure(1000 * row.ms / len(row.launches)), "strike" if row.wrong else "")
    return name, runs, each, share, rate


def why_slow(row: KernelRow, analysis: Analysis) -> Text:
    """What bounds one kernel, and its rates against the adapter's ceilings."""
    cost, ceilings = analysis.launches[row.launches[0]], analysis.ceilings
    if not (ceilings and row.ms and cost.bound and cost.floor_ms):
        return Text(
            "too quick to time" if ceilings else "this device has no measured ceilings", "dim"
        )
    ms = row.ms / len(row.launches)
    mean, peak = cost._replace(ms=ms), ceilings.arithmetic(cost.on_matrices)
    verdict = (
        ("too noisy, or cached", "yellow") if mean.under_floor else (f"{cost.bound}-bound", "bold")
    )
    return Text.assemble(
        verdict,
        f": floor ~{figure(cost.floor_ms * 1e3)} µs, took {figure(ms * 1e3)}\n",
        (f"~{figure(mean.gb_per_s or 0)}/{figure(ceilings.gb_per_s)} GB/s · ", "dim"),
        (f"~{figure(mean.gflop_per_s or 0)}/{figure(peak)} GFLOP/s", "dim"),
    )
