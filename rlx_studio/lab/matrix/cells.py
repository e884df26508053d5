"""A cell of a matrix: one model at one shape on one kind of adapter, and how it is measured."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from rlx_studio.errors import CheckError
from rlx_studio.lab.matrix.plan import Plan
from rlx_studio.lab.measurement import Change
from rlx_studio.lab.session import Session
from rlx_studio.lab.studies.ablation import ClassGain
from rlx_studio.lab.studies.study import Study

T = TypeVar("T")
Reporting = Generator[str, None, T]
"""Work that says what it is about to do."""


class Gain(NamedTuple):
    """What a class saves, or the tuned profile. The figures are None if it was not timed."""

    class_id: str | None
    verdict: str
    gain_ms: float | None = None
    low_ms: float | None = None
    high_ms: float | None = None
    share: float | None = None
    """Of the step without it."""
    failure: str | None = None


@dataclass(frozen=True)
class Cell:
    model: str
    shape: str
    adapter: str
    status: str = "not run"
    """Or `done`, or `failed`."""
    failure: str | None = None
    step_ms: float | None = None
    launches: int | None = None
    error: float | None = None
    estimated: bool = False
    gains: tuple[Gain, ...] = ()
    profile: str | None = None
    """The TOML that `tune` found."""


def measure(cell: Cell, plan: Plan, session: Session) -> Reporting[Cell]:
    if plan.study == "tune":
        return (yield from _tuned(cell, plan, session))
    yield "timing the step"
    timed = session.measure()
    if timed.accuracy and not timed.accuracy.passed:
        error, bound = timed.accuracy.error, timed.accuracy.bound
        raise CheckError(f"its error of {error:.2g} is beyond the bound of {bound:.2g}")
    rows = (
        (yield from _following(session.ablate(plan.classes))).classes
        if plan.study == "ablate"
        else ()
    )
    return replace(
        cell,
        status="done",
        step_ms=timed.step_ms,
        launches=len(session.compile().program.launches),
        error=timed.accuracy.distance if timed.accuracy else None,
        estimated=timed.estimated,
        gains=tuple(map(_of_class, rows)),
    )


def _tuned(cell: Cell, plan: Plan, session: Session) -> Reporting[Cell]:
    tuning = yield from _following(session.tune(plan.budget, max_error=plan.max_error))
    assert tuning.profile.evidence
    (step,) = tuning.profile.evidence.steps.values()
    change = Change(step.step_ms + step.gain_ms, -step.gain_ms, -step.high_ms, -step.low_ms)
    return replace(
        cell,
        status="done",
        step_ms=step.step_ms,
        launches=step.launches,
        error=step.cost or step.error,
        gains=(_timed(None, change) if tuning.improved else Gain(None, "the same program"),),
        profile=tuning.profile.to_toml_str(),
    )


def _of_class(row: ClassGain) -> Gain:
    if row.change:
        return _timed(row.class_id, row.change)
    if row.failure:
        return Gain(row.class_id, "failed", failure=row.failure)
    return Gain(row.class_id, "the same program" if row.sites else "no site")


def _timed(class_id: str | None, change: Change) -> Gain:
    verdict = "pays" if change.delta_ms < 0 else "costs"
    figures = -change.delta_ms, -change.high_ms, -change.low_ms
    share = -change.delta_ms / change.baseline_ms
    return Gain(class_id, verdict if change.measurable else "no measurable change", *figures, share)


def _following(study: Study[T]) -> Reporting[T]:
    for progress in study:
        yield progress.message
    return study.result()
