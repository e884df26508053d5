"""The tuner: a search within a budget, and the fresh measurement that its winner must survive."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Event
from time import monotonic
from typing import Any

from rlx_studio.compiler.pipeline import assert_clean
from rlx_studio.errors import CheckError, StudioError
from rlx_studio.lab import device_jobs
from rlx_studio.lab.class_switches import fired
from rlx_studio.lab.connection import Lanes
from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Change
from rlx_studio.lab.studies.error_checker import ErrorChecker, check_max_error
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.lab.timing.intervals import corrected, samples_needed
from rlx_studio.lab.timing.method import RACE_ROUNDS
from rlx_studio.lab.tuning.search import Moves, Search
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.evidence import Evidence, StepEvidence
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS


@dataclass(frozen=True)
class Tuning:
    profile: CompileProfile
    """The winner, or the start if nothing beat it beyond noise. It carries its `evidence`."""
    improved: bool
    moves: tuple[str, ...]
    """The changes that lead from the start to `profile`."""
    tried: int
    """How many distinct programs were raced."""
    exhausted: bool
    """Whether the search ran out of moves, rather than of time."""
    seconds: float


def steps_to_tune(model: Model, step: Workload, both_phases: bool) -> list[Workload]:
    if not (both_phases and model.generates):
        return [step]
    return [step, model.workload("prefill" if step.phase == "decode" else "decode", step.batch)]


def check_budget(budget: float) -> None:
    if not 0 < budget < math.inf:
        raise StudioError(f"the budget must be a number of seconds above 0, not {budget}")


def tune(
    contexts: Sequence[Context],
    start: CompileProfile,
    budget: float,
    max_error: float | None,
    stop: Event,
    only: Moves | None = None,
) -> Steps[Tuning]:
    check_max_error(max_error)
    check_budget(budget)
    with contexts[0].lanes() as lanes:
        start = _with_room(start, contexts[0])
        return (yield from _tune(contexts, start, budget, max_error, stop, only, lanes))


def _tune(
    contexts: Sequence[Context],
    start: CompileProfile,
    budget: float,
    max_error: float | None,
    stop: Event,
    only: Moves | None,
    lanes: Lanes[Any],
) -> Steps[Tuning]:
    began = monotonic()
    yield Progress(0, "computing the reference")
    checkers = {context: _check_start(context, start, max_error) for context in contexts}
    closing_rounds = samples_needed(corrected(len(contexts))) + RACE_ROUNDS

    def seconds_left() -> float:
        """Less the time for one more race and for the closing comparison."""
        reserved = closing_rounds * sum(search.round_seconds.values())
        return 0 if stop.is_set() else budget - reserved - (monotonic() - began)

    search = Search(checkers, start, max_error, seconds_left, lanes)
    for message in search.run(only):
        fraction = min(1, (monotonic() - began) / budget)
        yield Progress(fraction, f"{len(search.kept)} kept of {search.tried}; {message}")

    yield Progress(1, "measuring the best afresh")
    timed = _against(contexts, search.best, start)
    changes = [change for _, change in timed.values()]
    improved = any(x.high_ms < 0 for x in changes) and not any(x.low_ms > 0 for x in changes)
    if not improved:
        timed = {context: _unchanged(change.baseline_ms) for context, (_, change) in timed.items()}
    winner = search.best if improved else start
    steps = {
        str(context.workload.phase): _evidence(
            context, checkers[context], winner, max_error, *timed[context]
        )
        for context in contexts
    }
    adapter = contexts[0].adapter
    evidence = Evidence(
        contexts[0].model.name, adapter.backend, str(adapter), steps, adapter.target
    )
    moves = tuple(search.kept) if improved else ()
    profile = replace(winner, evidence=evidence)
    if len(start.adapter_sets) > 1 and any(
        winner.get(x.key) != start.get(x.key) for x in FIELDS + OWN_FIELDS
    ):
        message = "the search changed keys that all adapters share: `check` it on the others"
        warnings.warn(message, stacklevel=1)
    return Tuning(profile, improved, moves, search.tried, search.exhausted, monotonic() - began)


def with_evidence(
    context: Context, winner: CompileProfile, start: CompileProfile
) -> CompileProfile:
    """For the winner of another search: verify its kernels, and time it against the start."""
    checker, adapter = ErrorChecker(context, context.compile(winner)), context.adapter
    step = _evidence(context, checker, winner, None, *_against([context], winner, start)[context])
    steps = {str(context.workload.phase): step}
    evidence = Evidence(context.model.name, adapter.backend, str(adapter), steps, adapter.target)
    return replace(_with_room(winner, context), evidence=evidence)


def _with_room(start: CompileProfile, context: Context) -> CompileProfile:
    """What was tuned for this model on another kind of adapter stays, beside a new set."""
    evidence, kind = start.evidence, str(context.adapter)
    if evidence and evidence.model == context.model.name and evidence.adapter != kind:
        return start.with_own_set(kind)
    return start


def _check_start(context: Context, start: CompileProfile, max_error: float | None) -> ErrorChecker:
    compilation = context.compile(start)
    assert_clean(compilation)
    checker = ErrorChecker(context, compilation)
    if not (accuracy := checker.accuracy(compilation, max_error)).passed:
        raise CheckError(
            f"the profile to start from has an error of {accuracy.error:.2g}, beyond the bound of"
            f" {accuracy.bound:.2g}; `verify` finds the cause"
        )
    return checker


def _against(
    contexts: Sequence[Context], best: CompileProfile, start: CompileProfile
) -> dict[Context, tuple[float, Change]]:
    timed = {}
    for context in contexts:
        ours, theirs = context.compile(best), context.compile(start)
        context.call(device_jobs.start_cold)
        if context.fingerprint(ours) == context.fingerprint(theirs):
            timed[context] = _unchanged(context.quick_time(theirs).step_ms)
        else:
            timed[context] = context.compare(ours, theirs, among=len(contexts))
    return timed


def _unchanged(step_ms: float) -> tuple[float, Change]:
    return step_ms, Change(step_ms, 0.0, 0.0, 0.0)


def _evidence(
    context: Context,
    checker: ErrorChecker,
    profile: CompileProfile,
    max_error: float | None,
    step_ms: float,
    change: Change,
) -> StepEvidence:
    compilation, step = context.compile(profile), context.workload
    if not (accuracy := checker.accuracy(compilation, max_error)).passed:
        raise CheckError(f"the winner's error of {accuracy.error:.2g} is beyond its bound")
    return StepEvidence(
        batch=step.batch,
        seq=step.seq,
        past=step.past,
        launches=len(compilation.program.launches),
        step_ms=recorded(step_ms),
        gain_ms=recorded(0 - change.delta_ms),
        low_ms=recorded(0 - change.high_ms),
        high_ms=recorded(0 - change.low_ms),
        error=recorded(accuracy.error),
        bound=accuracy.bound,
        cost=recorded(accuracy.cost or 0),
        shapes=context.input_shapes,
        fired=dict(sorted(fired(compilation).items())),
    )


def recorded(value: float) -> float:
    """To the four digits that a profile's evidence keeps."""
    return float(f"{value:.4g}")
