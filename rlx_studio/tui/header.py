"""What is being measured, and the step's figures."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Grid
from textual.widgets import Static

from rlx_studio.lab.measurement import Measurement
from rlx_studio.tui.edits import Edits
from rlx_studio.tui.loop import Loop
from rlx_studio.views import timing
from rlx_studio.views.text import line

_DOT = Text(" · ", "dim", no_wrap=True, overflow="ellipsis")


class Header(Grid):
    def __init__(self) -> None:
        super().__init__()
        self.model, self.adapter = Static(), Static(classes="aside")
        self.figures, self.change = Static(), Static(classes="aside")

    def compose(self) -> ComposeResult:
        yield from (self.model, self.adapter, self.figures, self.change)

    def show(self, loop: Loop, edits: Edits) -> None:
        model = loop.session.model
        facts = [line(model.name, "bold"), line(str(loop.session.workload))]
        facts.append(line(edits.current.title, "cyan"))
        if model.random_weights:
            facts.append(line("random weights", "yellow"))
        self.model.update(_DOT.join(facts))

        device = [line(str(loop.adapter))] if loop.adapter else []
        if loop.adapter and loop.adapter.target.software:
            device.insert(0, line("CPU times", "yellow"))
        self.adapter.update(_DOT.join(device))

        figures = _figures(loop.measurement) if loop.measurement else []
        for figure in figures if loop.measurement_is_stale else ():
            figure.stylize("dim strike")
        if loop.activity:
            figures.append(line(f"{loop.activity}…", "italic"))
        self.figures.update(_DOT.join(figures))
        self.change.update(_change(loop, edits))


def _figures(measurement: Measurement) -> list[Text]:
    figures = [Text.assemble("step ", timing.step_time(measurement))]
    if measurement.gpu_ms is not None:
        on_device = timing.milliseconds(measurement.gpu_ms)
        figures.append(Text(f"{timing.device_word(measurement)} {on_device}"))
    if measurement.accuracy:
        figures.append(Text.assemble("error ", timing.error_against_bound(measurement.accuracy)))
    return figures


def _change(loop: Loop, edits: Edits) -> Text:
    if edits.pinned == edits.profile:
        return Text("pinned as the baseline", "cyan")
    change = loop.measurement.change if loop.measurement and not loop.measurement_is_stale else None
    if change is None:
        return Text("a baseline is pinned" if edits.pinned else "", "dim")
    against = "pinned" if edits.pinned else "previous"
    return Text.assemble(f"vs {against}: ", timing.change_in_time(change))
