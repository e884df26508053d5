"""What each class gains: a table for one shape, and a plot for several."""

from rich.console import Group, RenderableType
from rich.text import Text

from rlx_studio.lab.measurement import Change
from rlx_studio.lab.studies.ablation import Ablation, ClassGain, Sweep
from rlx_studio.profile.registry import find_class
from rlx_studio.views.studies.cells import count, error, gain, grid, measured_on, signed_size
from rlx_studio.views.text import line

_HEADINGS = ("class", "now", "fires", "launches saved", "~bytes saved", "error on", "off", "gain")
_LEGEND = (
    "Each figure is for the class on, against off. The intervals hold together, at 99%."
    " Errors are from the unrounded model, so they include a lossy profile's cost."
    " ~ estimated from shapes"
)
_HALF_WIDTH = 16


def ablation_table(ablation: Ablation) -> RenderableType:
    rows = (
        (
            find_class(row.class_id).label,
            "on" if row.on else "off",
            f"{count(row.fired)}/{row.sites}",
            count(row.launches_saved),
            "-" if row.bytes_saved is None else signed_size(row.bytes_saved),
            error(row.error),
            error(row.error_off),
            gain_of(row),
        )
        for row in ablation.classes
    )
    unfinished = [] if ablation.complete else [line("Stopped before the last class.", "yellow")]
    table = grid(_HEADINGS, rows, range(2, 7))
    return Group(measured_on(ablation.adapter), table, *unfinished, Text(_LEGEND, "dim"))


def gain_of(row: ClassGain) -> Text:
    if row.change:
        return gain(row.gain_ms, -row.change.high_ms, -row.change.low_ms)
    if row.failure:
        return line(f"not timed: {row.failure}", "red")
    return line("the same program" if row.sites else "no site", "dim")


def sweep_plot(sweep: Sweep) -> RenderableType:
    """For each class, its gain as a share of the step at each value, on a scale of its own."""
    series: dict[str, dict[int, ClassGain]] = {}
    for value, ablation in sweep.points.items():
        for row in ablation.classes:
            series.setdefault(row.class_id, {})[value] = row
    rows, idle = list[tuple[str, str, Text, str, Text]](), list[str]()
    for class_id, points in series.items():
        name = find_class(class_id).label
        if not any(row.change or row.failure for row in points.values()):
            idle.append(name)
            continue
        spans = {value: shares_of_step(row.change) for value, row in points.items() if row.change}
        reach = max((abs(share) for span in spans.values() for share in span), default=0) or 1
        for value, row in points.items():
            span = spans.get(value)
            share = f"{span[1]:+.1%}".replace("-", "−") if span else ""
            rows.append((name, str(value), _whisker(span, reach), share, gain_of(row)))
            name = ""
    axis = f"{'costs ◂':>{_HALF_WIDTH}}0▸ pays"
    return Group(
        *(measured_on(x.adapter) for x in list(sweep.points.values())[:1]),
        grid(("class", sweep.axis, axis, "of step", "gain"), rows, range(1, 4, 2)),
        *([Text(f"The same program at every value: {', '.join(idle)}", "dim")] if idle else []),
        Text("● is the gain and ━ its interval. The intervals hold together, at 99%.", "dim"),
    )


def shares_of_step(change: Change) -> tuple[float, float, float]:
    scale = -1 / change.baseline_ms
    return change.high_ms * scale, change.delta_ms * scale, change.low_ms * scale


def _whisker(span: tuple[float, float, float] | None, reach: float) -> Text:
    cells = [" "] * _HALF_WIDTH + ["│"] + [" "] * _HALF_WIDTH
    if span is None:
        return line("".join(cells), "dim")
    low, middle, high = (_HALF_WIDTH + round(share / reach * _HALF_WIDTH) for share in span)
    for place in range(low, high + 1):
        cells[place] = "┿" if place == _HALF_WIDTH else "━"
    cells[middle] = "●"
    return line("".join(cells), "green" if span[0] > 0 else "red" if span[2] < 0 else "")
