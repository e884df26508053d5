"""The header: the model, the workload and the device, and the step's figures."""

from rich.console import Group, RenderableType
from rich.text import Text
from textual.widget import Widget

from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.profile_history import ProfileHistory
from rlx_studio.tui.state.compile_loop import CompileLoop
from rlx_studio.tui.state.text_judge import TextJudge
from rlx_studio.views.studies.quality import nats, percent
from rlx_studio.views.tables import timing
from rlx_studio.views.text import line

_DOT = line("").append(" · ", "dim")


class Header(Widget):
    """Two lines, each with a left and a right part; or three, where a change hides the device."""

    def __init__(self) -> None:
        super().__init__()
        self._parts = [Text()] * 4
        self._caveats: list[Text] = []

    def render(self) -> RenderableType:
        if self.size.height > 2:
            facts, device, figures, change = self._parts
            return Group(facts, figures, _DOT.join((*self._caveats, change)) if change else device)
        pairs = zip(self._parts[::2], self._parts[1::2], strict=True)
        return Group(*(_spread(left, right, self.size.width) for left, right in pairs))

    def show(self, loop: CompileLoop, history: ProfileHistory, judge: TextJudge) -> None:
        model = loop.session.model
        facts = [line(model.name, "bold"), line(str(loop.session.workload))]
        facts.append(line(history.current.title, "cyan"))
        if model.random_weights:
            facts.append(line("random weights", "yellow"))

        target, measurement = loop.session.target, loop.fresh_measurement
        adapter = (measurement and measurement.adapter) if target else loop.adapter
        software = adapter and adapter.target.software
        self._caveats = [line("CPU times", "yellow")] if software else []
        device = [*self._caveats, line(str(adapter))] if adapter else []
        if target:
            facts.append(line(f"for {target.name}", "magenta"))
            device = device or [line("not run here", "yellow")]

        figures = _latest(loop)
        if judge.text:
            figures.insert(int(bool(loop.measurement)), _quality(judge, history))
        parts = [_DOT.join(x) for x in (facts, device, figures, [_change(loop, history)])]
        if repr(parts) != repr(self._parts):
            self._parts = parts
            self.refresh()


def figures_in_a_line(loop: CompileLoop, history: ProfileHistory) -> Text:
    """For a dialog that hides the header."""
    return Text(" · ").join(filter(None, (*_latest(loop), _change(loop, history))))


def _latest(loop: CompileLoop) -> list[Text]:
    figures = _figures(loop.measurement) if loop.measurement else []
    for figure in figures if loop.measurement_is_stale else ():
        figure.stylize("dim strike")
    if loop.activity:
        figures.append(line(f"{loop.activity}…", "italic"))
    return figures


def _spread(left: Text, right: Text, width: int) -> Text:
    return line(" " * max(2, width - left.cell_len - right.cell_len)).join((left, right))


def _figures(measurement: Measurement) -> list[Text]:
    figures = [Text.assemble("step ", timing.step_time(measurement))]
    if measurement.gpu_ms is not None:
        on_device = timing.milliseconds(measurement.gpu_ms)
        figures.append(Text(f"{timing.device_word(measurement)} {on_device}"))
    if measurement.accuracy:
        figures.append(timing.accuracy_in_words(measurement.accuracy))
    return figures


def _quality(judge: TextJudge, history: ProfileHistory) -> Text:
    if judge.failure:
        return line(f"KL ✗ {judge.failure}", "red")
    if judge.quality is None:
        return Text("KL …", "italic")
    figures = f"KL {nats(judge.quality.kl.mean)} · top-1 {percent(judge.quality.top1.mean)}"
    return Text(figures, "" if judge.judged == history.profile else "dim strike")


def _change(loop: CompileLoop, history: ProfileHistory) -> Text:
    if loop.measurement and loop.measurement.estimated:
        return Text("not compared or checked", "dim")
    if history.pinned == history.profile:
        return Text("pinned as the baseline", "cyan")
    change = loop.measurement.change if loop.measurement and not loop.measurement_is_stale else None
    if change is None:
        return Text("a baseline is pinned" if history.pinned else "", "dim")
    before = history.previous
    unedited = before and set(before.kernel_edits) < set(history.profile.kernel_edits)
    against = "pinned" if history.pinned else "original" if unedited else "previous"
    return Text.assemble(f"vs {against}: ", timing.change_in_time(change))
