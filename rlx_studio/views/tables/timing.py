"""A measurement in words. The command line and the screen arrange the same phrases."""

from collections.abc import Sequence

from rich.text import Text

from rlx_studio.lab.measurement import Accuracy, Change, Measurement
from rlx_studio.views.text import counted, figure

SOFTWARE_NOTE = "software adapter: CPU times, no guide to a GPU's"
COST_NOTE = "from the unrounded model"
HOST_CLOCK_NOTE = "by the host's clock: no timestamps"


def milliseconds(ms: float) -> str:
    return f"{figure(ms)} ms"


def device_word(measurement: Measurement) -> str:
    return "device" if measurement.adapter.target.software else "GPU"


def noise_note(contradictions: Sequence[str]) -> str:
    return f"This run was too noisy: {'; '.join(contradictions)}." if contradictions else ""


def step_time(measurement: Measurement) -> Text:
    text = Text.assemble((milliseconds(measurement.step_ms), "bold"))
    if measurement.wrong:
        text = Text.assemble((text.plain, "strike"), (" of a wrong result", "bold red"))
    if measurement.edited:
        text.append(" with edited kernels", "cyan")
    if measurement.provisional:
        text.append(" provisional", "yellow")
    elif measurement.too_noisy:
        text.append(" too noisy", "yellow")
    if measurement.estimated:
        text.append(" estimate: too big for the device, timed a layer at a time", "yellow")
    return text


def change_in_time(change: Change) -> Text:
    interval = f" (99%: {figure(change.low_ms, '+')} to {figure(change.high_ms, '+')} ms)"
    if not change.measurable:
        return Text.assemble("no measurable change", (interval, "dim"))
    word, style = ("slower", "bold red") if change.delta_ms > 0 else ("faster", "bold green")
    percent = abs(change.delta_ms) / change.baseline_ms
    verdict = f"{figure(change.delta_ms, '+')} ms, {percent:.1%} {word}"
    return Text.assemble((verdict, style), (interval, "dim"))


def _against(value: float, bound: float) -> Text:
    verdict = ("✓ within", "green") if value <= bound else ("✗ over", "bold red")
    return Text.assemble(f"{value:.1e} ", verdict, f" {bound:.0e}")


def accuracy_figures(accuracy: Accuracy) -> dict[str, Text]:
    """The kernels' error and, if there is one, the profile's cost, each under its label."""
    figures = {"error": (last := _against(accuracy.kernel_error, accuracy.kernel_bound))}
    if (cost := accuracy.cost) is not None:
        bound = accuracy.max_error
        figures["cost"] = last = _against(cost, bound) if bound else Text(f"{cost:.1e}")
    if accuracy.flips:
        last.append(f", {counted(accuracy.flips, 'expert choice')} flipped", "yellow")
    return figures


def accuracy_in_words(accuracy: Accuracy) -> Text:
    figures = accuracy_figures(accuracy).items()
    return Text(" · ").join(Text.assemble(f"{label} ", text) for label, text in figures)


def kernel_total(measurement: Measurement) -> Text:
    """The kernels' times added up, and how far that is from the step, which is timed apart."""
    if measurement.launch_ms is None or measurement.unexplained_ms is None:
        return Text("not timed", "dim")
    total, rest = figure(sum(measurement.launch_ms)), figure(measurement.unexplained_ms)
    clock = (f" ({HOST_CLOCK_NOTE})" * measurement.host_clock, "yellow")
    remark = (
        (", too noisy", "yellow") if measurement.too_noisy else (f", {rest} ms unexplained", "dim")
    )
    return Text.assemble(f"{total} ms", clock, remark)
