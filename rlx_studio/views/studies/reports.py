"""The results of `verify`, `tune`, `check` and `diff`."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from rlx_studio.ir.graph import join_scope
from rlx_studio.lab.measurement import Accuracy
from rlx_studio.lab.studies.checking import Check
from rlx_studio.lab.studies.comparison import Difference, Side
from rlx_studio.lab.studies.verification import Cause, Verification
from rlx_studio.lab.timing.kernel_times import KernelTime
from rlx_studio.lab.tuning.tuner import Tuning
from rlx_studio.profile.evidence import Evidence
from rlx_studio.profile.registry import find_class
from rlx_studio.sanitise import plain
from rlx_studio.views.studies.cells import error, gain, grid, measured_on
from rlx_studio.views.tables.kernels import KERNEL_CHANGE_NOTE, kernel_change, marked
from rlx_studio.views.tables.timing import (
    accuracy_figures,
    accuracy_in_words,
    change_in_time,
    milliseconds,
)
from rlx_studio.views.text import counted, figure, line, size


def verification_report(result: Verification) -> RenderableType:
    rows = [(name, "layer", error(value)) for name, value in result.layers.items()]
    rows += [(name, "output", error(value)) for name, value in result.outputs.items()]
    accuracy, tie = result.accuracy, result.accuracy.max_error or result.accuracy.kernel_bound
    heading = "error" if accuracy.cost is None else "cost"
    parts: list[RenderableType] = [grid(("value", "kind", heading), rows, range(2, 3))]
    for scope, tokens, margin in result.flips:
        kind = "a near tie" if margin <= tie else "not a near tie"
        flip = f"{scope} chose other experts for {counted(tokens, 'token')}"
        parts.append(line(f"{flip}: {kind} (margin {margin:.1e})", "yellow"))
    if result.flips and all(flip.margin <= tie for flip in result.flips):
        parts.append(line("Errors are against a reference that made the same choices.", "dim"))
    parts.append(accuracy_in_words(accuracy))
    if result.cause:
        parts.append(Text(cause_in_words(result.cause, accuracy), "red"))
    return Group(*parts)


def cause_in_words(cause: Cause, accuracy: Accuracy) -> str:
    names = [*(find_class(class_id).label for class_id in cause.classes), *cause.settings]
    blame = f"It takes only {' + '.join(names)} to fail" if names else "It fails with nothing on"
    if cause.kernel is None:
        return plain(f"{blame}; no one kernel is over the bound.")
    kernel = join_scope(cause.scope or "", cause.kernel)
    first = "lossy kernel" if accuracy.correct else "kernel to diverge"
    return plain(f"{blame}; the first {first} is {kernel}.")


def why_unchanged(tuning: Tuning) -> str:
    if tuning.tried or tuning.exhausted:
        return "nothing beat the start beyond noise"
    return "the search ended before anything was tried, so give it longer"


def tuning_report(tuning: Tuning) -> RenderableType:
    ending = "no move was left" if tuning.exhausted else "moves were left to try"
    effort = f"Raced {counted(tuning.tried, 'program')} in {tuning.seconds:.0f} s; {ending}."
    verdict = "Kept:" if tuning.improved else f"Unchanged: {why_unchanged(tuning)}."
    assert tuning.profile.evidence
    return Group(
        line(effort),
        line(verdict, "bold"),
        *(line(f"  {move}") for move in tuning.moves),
        evidence_table(tuning.profile.evidence),
    )


def evidence_table(evidence: Evidence) -> RenderableType:
    rows = (
        (
            phase,
            f"{x.batch}×{x.seq}, past {x.past}",
            str(x.launches),
            milliseconds(x.step_ms),
            error(x.error),
            error(x.bound),
            error(x.cost or None),
            gain(x.gain_ms, x.low_ms, x.high_ms) if x.low_ms or x.high_ms else "the same program",
        )
        for phase, x in evidence.steps.items()
    )
    headings = (
        "phase",
        "tokens",
        "launches",
        "step",
        "error",
        "bound",
        "cost",
        "gain over the start",
    )
    heading = line(f"{evidence.model} · measured on {evidence.adapter}", "dim")
    return Group(heading, grid(headings, rows, range(2, 7)))


def check_report(check: Check) -> RenderableType:
    marks = {True: ("✓", "green"), False: ("✗", "bold red")}
    return Group(
        *(Text.assemble(marks[x.holds], plain(f" {x.phase}: {x.message}")) for x in check.claims)
    )


def difference_report(difference: Difference) -> RenderableType:
    totals = zip(_TOTALS, _totals(difference.a), _totals(difference.b), strict=True)
    parts: list[RenderableType] = [grid(("", "A", "B"), totals, range(1, 3))]
    if difference.identical:
        parts.append(line("Both give the same program."))
    elif difference.change:
        parts.append(Text.assemble("B against A: ", change_in_time(difference.change)))
    elif any(x.accuracy and not x.accuracy.passed for x in (difference.a, difference.b)):
        parts.append(line("Not timed, since a result is wrong.", "red"))
    adapter = difference.adapter
    parts.append(measured_on(adapter) if adapter else line("No adapter, so nothing ran.", "dim"))
    return Group(*parts, *_changes(difference))


_TOTALS = ("launches", "device memory", "of it temporaries", "step", "error", "cost")


def _totals(side: Side) -> tuple[str | Text, ...]:
    figures = accuracy_figures(side.accuracy) if side.accuracy else {}
    return (
        str(side.launches),
        size(side.device_bytes),
        size(side.temporary_bytes),
        milliseconds(side.step_ms) if side.step_ms else "-",
        figures.get("error", "-"),
        figures.get("cost", "-"),
    )


def _changes(difference: Difference) -> Iterator[RenderableType]:
    alike = Counter((x.class_id, x.a, x.b) for x in difference.decisions)
    sections = {
        "setting": [(key, a, b) for key, (a, b) in difference.settings.items()],
        "decision": [
            (f"{find_class(class_id).label}, {counted(count, 'site')}", a or "-", b or "-")
            for (class_id, a, b), count in alike.items()
        ],
    }
    if not difference.kernel_times:
        sections["kernel runs"] = [(x, str(a), str(b)) for x, (a, b) in difference.kernels.items()]
    for heading, rows in sections.items():
        if rows:
            yield from ("", grid((heading, "A", "B"), rows, range(0)))
    if difference.kernel_times:
        times = (
            (marked(name, name in difference.edited), _runs(a), _runs(b), kernel_change(a, b))
            for name, (a, b) in difference.kernel_times.items()
        )
        yield from ("", grid(("kernel", "A, µs", "B, µs", "change"), times, range(1, 4)))
        yield line(KERNEL_CHANGE_NOTE, "dim")


def _runs(time: KernelTime | None) -> str:
    if time is None:
        return "-"
    return f"{time.runs} × {'?' if time.ms is None else figure(1000 * time.ms)}"
