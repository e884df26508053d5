"""Studies in the TUI: ablate, tune, verify and bundle, a step at a time between measurements."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from rich.console import RenderableType
from rich.text import Text

from rlx_studio.lab.bundling import Bundle
from rlx_studio.lab.quality.text import TextSource
from rlx_studio.lab.studies.ablation import Ablation
from rlx_studio.lab.studies.study import Progress, Study
from rlx_studio.lab.tuning.tuner import Tuning
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.sanitise import plain
from rlx_studio.tui.state.compile_loop import CompileLoop, explain
from rlx_studio.views.studies.ablation import ablation_table
from rlx_studio.views.studies.bundles import bundle_in_words, bundle_summary
from rlx_studio.views.studies.cells import gain
from rlx_studio.views.studies.quality import sensitivity_report
from rlx_studio.views.studies.reports import (
    cause_in_words,
    tuning_report,
    verification_report,
    why_unchanged,
)
from rlx_studio.views.tables.timing import accuracy_in_words
from rlx_studio.views.text import counted

_T = TypeVar("_T")


@dataclass
class Running:
    name: str
    study: Study[Any]
    progress: Progress[Any]
    stopping: bool = False


@dataclass(frozen=True)
class Finding:
    name: str
    profile: CompileProfile | None
    """What it holds for, or None if it is of the model alone."""
    summary: Text
    details: RenderableType


class Studies:
    """One at a time, each of the profile that was current when it began. No widgets here."""

    def __init__(self, loop: CompileLoop, report: Callable[[], None]) -> None:
        self.running: Running | None = None
        self.finding: Finding | None = None
        self.ablation: Ablation | None = None
        self.ablated: CompileProfile | None = None
        self.sensitivity: dict[str, float] | None = None
        self._loop, self._report = loop, report

    def stop(self) -> None:
        if self.running:
            self.running.study.stop()
            self.running.stopping = True
            self._report()

    def forget(self) -> None:
        """The model has changed, so nothing that was found, or is being found, holds."""
        if self.running:
            self.running.study.stop()
        self.running = self.finding = self.ablation = self.sensitivity = None

    async def ablate(self) -> None:
        profile = self._loop.session.profile

        def keep(ablation: Ablation) -> None:
            self.ablation, self.ablated = ablation, profile

        if result := await self._follow("ablate", self._loop.session.ablate(), keep):
            keep(result)
            self._found(Finding("ablate", profile, _tally(result), ablation_table(result)))

    async def verify(self) -> None:
        profile = self._loop.session.profile
        if result := await self._follow("verify", self._loop.session.verify()):
            summary = accuracy_in_words(result.accuracy)
            if result.cause:
                summary.append(f". {cause_in_words(result.cause, result.accuracy)}")
            self._found(Finding("verify", profile, summary, verification_report(result)))

    async def rank(self, text: TextSource) -> None:
        """Estimate each weight's sensitivity, or if that is being shown, put it away."""
        session, shown, self.sensitivity = self._loop.session, self.sensitivity, None
        if shown:
            self._found(None)
        elif result := await self._follow("sensitivity", session.sensitivity(text)):
            self.sensitivity, worst = result, max(result, key=result.__getitem__)
            summary = Text(f"{plain(worst)} is the most sensitive weight")
            self._found(Finding("sensitivity", None, summary, sensitivity_report(result)))

    async def tune(self, study: Study[Tuning]) -> Tuning | None:
        if result := await self._follow("tune", study):
            self._found(
                Finding("tune", result.profile, _tuning_summary(result), tuning_report(result))
            )
        return result

    async def bundle(self, study: Study[Bundle]) -> None:
        profile = self._loop.session.profile
        if result := await self._follow("bundle", study):
            summary, details = Text(bundle_summary(result)), Text(bundle_in_words(result))
            self._found(Finding("bundle", profile, summary, details))

    async def _follow(
        self, name: str, study: Study[_T], so_far: Callable[[_T], None] | None = None
    ) -> _T | None:
        profile, step = self._loop.session.profile, partial(next, iter(study), None)
        running = self.running = Running(name, study, Progress(0, "waiting for the device"))
        self._found(None)
        try:
            while (progress := await self._loop.undisturbed(step)) and running is self.running:
                running.progress = progress
                if so_far and progress.so_far:
                    so_far(progress.so_far)
                self._report()
        except Exception as error:
            if running is self.running:
                self.running, cause = None, explain(error)
                self._found(Finding(name, profile, Text(f"✗ {cause}", "red"), Text(cause)))
        if running is not self.running:
            return None
        self.running = None
        return study.result()

    def _found(self, finding: Finding | None) -> None:
        self.finding = finding
        self._report()


def _tally(ablation: Ablation) -> Text:
    gains = [row.gain_ms for row in ablation.classes if row.change and row.change.measurable]
    paying, weighed = sum(x > 0 for x in gains), counted(len(ablation.classes), "class", "classes")
    stopped = "" if ablation.complete else "stopped early; "
    return Text(f"{stopped}{weighed}, {paying} measurably faster, {len(gains) - paying} slower")


def _tuning_summary(tuning: Tuning) -> Text:
    if not (tuning.improved and tuning.profile.evidence):
        return Text(why_unchanged(tuning))
    gains = (
        Text.assemble(f"{phase} gains ", gain(x.gain_ms, x.low_ms, x.high_ms))
        for phase, x in tuning.profile.evidence.steps.items()
    )
    return Text(", ").join([Text(counted(len(tuning.moves), "change")), *gains])
