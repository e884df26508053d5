"""The `check` study: whether a profile's recorded fusions, error and time still hold."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from typing import Literal, NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.errors import StudioError
from rlx_studio.lab.class_switches import fired
from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Accuracy
from rlx_studio.lab.studies.error_checker import ErrorChecker
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.evidence import StepEvidence
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.targets import NamedTarget

_MAX_REASONS = 3


class Claim(NamedTuple):
    phase: str
    kind: Literal["fusion", "error", "time", "quality"]
    holds: bool
    message: str


@dataclass(frozen=True)
class Check:
    claims: tuple[Claim, ...]

    @property
    def passed(self) -> bool:
        return all(claim.holds for claim in self.claims)


def recorded_steps(model: Model, otherwise: Workload, profile: CompileProfile) -> list[Workload]:
    if not (profile.evidence and (steps := profile.evidence.steps.items())):
        return [otherwise]
    try:
        return [_step_of(model, phase, record) for phase, record in steps]
    except StudioError as error:
        raise StudioError(f"the profile was tuned on {profile.evidence.model}: {error}") from error


def _step_of(model: Model, phase: str, record: StepEvidence) -> Workload:
    """Every step records a length, even that of a model which cannot be given one."""
    with suppress(StudioError):
        if (usual := model.workload(phase, record.batch, None, record.past)).seq == record.seq:
            return usual
    return model.workload(phase, record.batch, record.seq, record.past)


def check(
    contexts: Sequence[Context],
    profile: CompileProfile,
    stale_switches: Sequence[str],
    slower_by: float | None,
    _: Event,
) -> Steps[Check]:
    """It cannot be stopped early, since part of a check would pass for the whole.

    Fusions are those of the target that was asked for, or else recorded. The error can only be
    that of this adapter's own program.
    """
    if slower_by is not None:
        _require_same_adapter(contexts[0], profile)
    claims = [Claim(contexts[0].workload.phase, "fusion", False, x) for x in stale_switches]
    for done, asked in enumerate(contexts):
        aimed = asked.for_target(asked.elsewhere or _recorded_target(profile))
        context = asked.for_target(None)
        yield Progress(done / len(contexts), f"checking {context.workload}")
        phase, compilation = context.workload.phase, context.compile(profile)
        record = profile.evidence.steps.get(phase) if profile.evidence else None
        if record and record.shapes not in ("", context.input_shapes):
            raise StudioError(
                f"the profile was tuned with the inputs {record.shapes}, and these are"
                f" {context.input_shapes}; give the same --dim, --shape or --inputs"
            )
        where = f" for {aimed.elsewhere.name}" if aimed.elsewhere else ""
        hint = f", compiled{where}" if where else _elsewhere(context, profile)
        missing = [x + hint for x in _missing(aimed.compile(profile), phase, record)]
        claims += [Claim(phase, "fusion", False, message) for message in missing]
        if not missing:
            what = "every recorded fusion" if record else "every class that it switches on"
            claims.append(Claim(phase, "fusion", True, f"{what} fires{where}"))
        max_error = record.max_error if record else None
        claims += _of_accuracy(
            phase, ErrorChecker(context, compilation).accuracy(compilation, max_error)
        )
        if record and slower_by is not None:
            step_ms = _settled_ms(context, compilation)
            message = f"a step takes {step_ms:.3g} ms, and took {record.step_ms:.3g} ms"
            claims.append(
                Claim(phase, "time", step_ms <= record.step_ms * (1 + slower_by), message)
            )
    return Check(tuple(claims))


def _recorded_target(profile: CompileProfile) -> NamedTarget | None:
    evidence = profile.evidence
    return NamedTarget(evidence.adapter, evidence.target) if evidence and evidence.target else None


def _of_accuracy(phase: str, found: Accuracy) -> Iterator[Claim]:
    """The second claim is made only of a profile that costs something, or more than it may."""
    message = f"the error is {found.kernel_error:.1e}, and the bound {found.kernel_bound:.1e}"
    yield Claim(phase, "error", found.correct, message)
    holds = found.distance <= (found.max_error or math.inf)
    if found.distance != found.kernel_error or (found.correct and not holds):
        bound = f"the bound {found.max_error:.1e}" if found.max_error else "it has no bound"
        yield Claim(phase, "error", holds, f"the cost is {found.distance:.1e}, and {bound}")


def _settled_ms(context: Context, compilation: Compilation) -> float:
    """The median of several loads, since any one may have been placed badly."""
    times = sorted(context.quick_time(compilation).step_ms for _ in range(5))
    return times[len(times) // 2]


def _require_same_adapter(context: Context, profile: CompileProfile) -> None:
    if profile.evidence is None:
        raise StudioError("this profile records no times: only one that `tune` wrote does")
    if profile.evidence.adapter != str(context.adapter):
        raise StudioError(
            f"its times are from {profile.evidence.adapter}, and say nothing of {context.adapter}"
        )


def _elsewhere(context: Context, profile: CompileProfile) -> str:
    """A runner with no GPU has smaller limits than the adapter that a profile is meant for."""
    evidence, adapter = profile.evidence, context.adapter
    if evidence and evidence.adapter != str(adapter) and adapter.backend != "numpy":
        return f". It was tuned on {evidence.adapter}; --backend numpy sets no limit on sizes"
    return ""


def _missing(compilation: Compilation, phase: str, record: StepEvidence | None) -> Iterator[str]:
    """With no evidence, a profile promises only the classes that it switches on."""
    profile, now = compilation.profile, fired(compilation)
    asked = {x.class_id: 1 for x, _ in profile.switches if profile.is_on(x.class_id, phase, x.site)}
    for class_id, count in (record.fired if record else asked).items():
        if now[class_id] < count:
            sites = (x for x in compilation.decisions if x.class_id == class_id)
            reasons = Counter(x.reason for x in sites if x.status is not Status.FIRED)
            why = "; ".join(f"at {n}: {reason}" for reason, n in reasons.most_common(_MAX_REASONS))
            how = f"fires at {now[class_id]} of {count} recorded sites" if record else "never fires"
            yield f"{find_class(class_id).label} {how} ({why or 'it has no other site'})"
    if profile.fusion.assert_clean:
        declined = (x for x in compilation.decisions if x.status is Status.DECLINED)
        if first := next(declined, None):
            yield f"fusion.assert_clean: {first.class_id} is declined at {first.site}"
