"""Why each kernel takes its time."""

from rich.console import Group, RenderableType
from rich.text import Text

from rlx_studio.ir.program import Program
from rlx_studio.lab.studies.roofline import Analysis, Ceilings, LaunchCost
from rlx_studio.views.text import figure, size
from rlx_studio.views.tuning.cells import grid

_HEADINGS = ("kernel", "runs", "µs each", "~bytes", "~ops", "~GB/s", "~GFLOP/s", "floor", "bound")
_LEGEND = (
    "bound: the ceiling that alone would take longest. floor: that time, as a share of the"
    " kernel's. Above 100%, its data was in a cache or the machine's speed has changed."
    " ~ estimated from shapes"
)


def cost_table(program: Program, analysis: Analysis) -> RenderableType:
    """Launches of one name and kernel share a row, the costliest first."""
    alike: dict[tuple[str, object], list[LaunchCost]] = {}
    for launch, cost in zip(program.launches, analysis.launches, strict=True):
        alike.setdefault((launch.name, launch.kernel), []).append(cost)
    ranked = sorted(alike.items(), key=lambda item: -sum(cost.ms or 0 for cost in item[1]))
    rows = ((name, f"×{len(costs)}", *_cells(costs)) for (name, _), costs in ranked)
    table = grid(_HEADINGS, rows, range(1, 8))
    return Group(Text(ceilings_in_words(analysis.ceilings)), table, Text(_LEGEND, "dim"))


def ceilings_in_words(ceilings: Ceilings | None) -> str:
    if ceilings is None:
        return "This adapter has no timestamps, so its ceilings cannot be measured."
    return (
        f"Measured ceilings: {figure(ceilings.launch_ms * 1e3)} µs a launch,"
        f" {figure(ceilings.gb_per_s)} GB/s, {figure(ceilings.gflop_per_s)} GFLOP/s"
    )


def _cells(costs: list[LaunchCost]) -> tuple[str, ...]:
    mean = costs[0]._replace(ms=sum(cost.ms or 0 for cost in costs) / len(costs))
    rates = (figure(x) if x is not None else "-" for x in (mean.gb_per_s, mean.gflop_per_s))
    return (
        figure(mean.ms * 1e3) if mean.ms else "-",
        size(mean.nbytes),
        f"{mean.operations:,}",
        *rates,
        f"{mean.floor_ms / mean.ms:.0%}" if mean.floor_ms and mean.ms else "-",
        mean.bound or "-",
    )
