"""Why each kernel takes its time."""

from rich.console import Group, RenderableType
from rich.text import Text

from rlx_studio.ir.program import Program
from rlx_studio.lab.studies.roofline import UNDER_FLOOR, Analysis, Ceilings, LaunchCost
from rlx_studio.views.studies.cells import grid
from rlx_studio.views.tables.timing import noise_note
from rlx_studio.views.text import figure, size

_HEADINGS = ("kernel", "runs", "µs each", "~bytes", "~ops", "~GB/s", "~GFLOP/s", "floor", "bound")
_LEGEND = (
    "bound: the ceiling that alone would take longest. floor: that time, as a share of the"
    " kernel's. ~ estimated from shapes"
)


def cost_table(program: Program, analysis: Analysis) -> RenderableType:
    """Launches of one name and kernel share a row, the costliest first."""
    alike: dict[tuple[str, object], list[LaunchCost]] = {}
    for launch, cost in zip(program.launches, analysis.launches, strict=True):
        alike.setdefault((launch.name, launch.kernel), []).append(cost)
    ranked = sorted(alike.items(), key=lambda item: -sum(cost.ms or 0 for cost in item[1]))
    means = [(name, len(costs), _mean(costs)) for (name, _), costs in ranked]
    rows = ((name, f"×{runs}", *_cells(mean)) for name, runs, mean in means)
    notes = [Text(_LEGEND, "dim")]
    if any(mean.under_floor for *_, mean in means):
        notes.insert(0, Text(noise_note([UNDER_FLOOR]), "yellow"))
    table = grid(_HEADINGS, rows, range(1, 8))
    return Group(Text(ceilings_in_words(analysis.ceilings)), table, *notes)


def ceilings_in_words(ceilings: Ceilings | None) -> str:
    if ceilings is None:
        return "This adapter has no timestamps, so its ceilings cannot be measured."
    on_matrices = ceilings.matrix_gflop_per_s
    return (
        f"Measured ceilings: {figure(ceilings.launch_ms * 1e3)} µs a launch,"
        f" {figure(ceilings.gb_per_s)} GB/s, {figure(ceilings.gflop_per_s)} GFLOP/s"
        + (f" in f32 and {figure(on_matrices)} on subgroup matrices" if on_matrices else "")
    )


def _mean(costs: list[LaunchCost]) -> LaunchCost:
    times = [cost.ms for cost in costs if cost.ms is not None]
    return costs[0]._replace(ms=sum(times) / len(times) if times else None)


def _cells(mean: LaunchCost) -> tuple[str, ...]:
    share = f"{min(mean.floor_ms / mean.ms, 1):.0%}" if mean.floor_ms and mean.ms else "-"
    rates = (figure(x) if x is not None else "-" for x in (mean.gb_per_s, mean.gflop_per_s))
    return (
        figure(mean.ms * 1e3) if mean.ms else "-",
        size(mean.nbytes),
        f"{mean.operations:,}",
        *rates,
        *(("noisy", "-") if mean.under_floor else (share, mean.bound or "-")),
    )
