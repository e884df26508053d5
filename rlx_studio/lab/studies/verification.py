"""Verification: whether the numbers are right, and if not, which choice and kernel are to blame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from threading import Event
from typing import NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.program import Launch
from rlx_studio.lab.class_switches import fired, is_active, switched
from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Accuracy
from rlx_studio.lab.numerics.expert_flips import ExpertFlip
from rlx_studio.lab.numerics.rounding import lossy_launches
from rlx_studio.lab.studies.error_checker import ErrorChecker, check_max_error
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.models.model import Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import LOSSY_SETTINGS, find_field, spell
from rlx_studio.profile.registry import find_class
from rlx_studio.profile.weight_mix import WeightMix

_EXACT_SETTINGS = {key: find_field(key).default for key, _ in LOSSY_SETTINGS} | {
    "passes.constant_folding": False,
    "passes.dce": False,
}


class Cause(NamedTuple):
    """The least that must be on for the error to be over the bound."""

    classes: tuple[str, ...]
    settings: tuple[str, ...]
    """Each as `KEY=VALUE`, as `studio.schedules.KEY`, or as an edit, a join or a cut in words."""
    kernel: str | None
    scope: str | None
    """The first launch that is wrong, or if only the cost is too high, the first that is lossy."""


@dataclass(frozen=True)
class Verification:
    adapter: Adapter
    workload: Workload
    accuracy: Accuracy
    outputs: dict[str, float]
    layers: dict[str, float]
    """Of what each top-level scope hands on. As for `outputs`, it is against the unrounded model,
    so it includes the profile's cost and the error of the scopes before."""
    flips: tuple[ExpertFlip, ...]
    """If each has a margin within the bound, errors are against a reference that chose alike."""
    cause: Cause | None = None

    @property
    def passed(self) -> bool:
        return self.accuracy.passed


class _Suspect(NamedTuple):
    name: str
    is_class: bool
    undo: Callable[[CompileProfile], CompileProfile]


_Fails = Callable[[CompileProfile], bool]


def verify(
    context: Context, profile: CompileProfile, max_error: float | None, stop: Event
) -> Steps[Verification]:
    check_max_error(max_error)
    yield Progress(0, "computing the reference")
    start = context.compile(profile)
    checker = ErrorChecker(context, start)
    result = Verification(
        context.adapter, context.workload, *checker.assess(start, max_error, True)
    )
    if result.passed:
        return result
    too_costly = result.accuracy.correct

    @cache
    def fails(candidate: CompileProfile) -> bool:
        accuracy = checker.accuracy(context.compile(candidate), max_error)
        return not (accuracy.passed if too_costly else accuracy.correct)

    suspects = _suspects(start)

    def keeping(kept: Sequence[_Suspect]) -> CompileProfile:
        return reduce(lambda x, y: x if y in kept else y.undo(x), suspects, profile)

    culprits, width = suspects, len(suspects)
    while width:  # Drop whatever the failure survives without, in ever smaller runs.
        for run in [culprits[at : at + width] for at in range(0, len(culprits), width)]:
            yield Progress(0.3 + 0.6 / width, f"bisecting {len(culprits)} suspects", result)
            if stop.is_set():
                return result
            rest = [each for each in culprits if each not in run]
            culprits = rest if fails(keeping(rest)) else culprits
        width = width // 2 if width < 3 else (width + 1) // 2

    yield Progress(0.9, "finding the first kernel that diverges", result)
    classes = tuple(x.name for x in culprits if x.is_class)
    settings = tuple(x.name for x in culprits if not x.is_class)
    least = context.compile(keeping(culprits))
    lossy = next(iter(lossy_launches(least.program)), None)
    launch = lossy if too_costly else checker.first_wrong_launch(least)
    launch = launch or _launch_of_first_wrong_site(start, least, classes, fails)
    named = (launch.name, launch.scope) if launch else (None, None)
    return replace(result, cause=Cause(classes, settings, *named))


def _suspects(compilation: Compilation) -> list[_Suspect]:
    """Also the classes that are on but idle, which may take over the sites of one that goes."""
    profile = compilation.profile
    sited = dict.fromkeys([*fired(compilation), *(x.class_id for x in compilation.decisions)])
    suspects = [
        _Suspect(x, True, partial(switched, class_id=x, on=False, phase=None))
        for x in sited
        if is_active(compilation, x)
    ]
    for key, exact in _EXACT_SETTINGS.items():
        if profile.get(key) != exact:
            undo = partial(CompileProfile.with_setting, key=key, value=exact)
            suspects.append(_Suspect(f"{key}={spell(profile.get(key))}", False, undo))
    if profile.mix.formats:
        suspects.append(_Suspect("studio.mix", False, partial(replace, mix=WeightMix())))
    for key, _ in profile.schedules:
        undo = partial(CompileProfile.with_schedule, key=key, values={})
        suspects.append(_Suspect(f"studio.schedules.{key}", False, undo))
    for each in profile.experiments:
        undo = partial(CompileProfile.without_experiment, old=each)
        suspects.append(_Suspect(str(each), False, undo))
    return suspects


def _launch_of_first_wrong_site(
    start: Compilation, least: Compilation, classes: Sequence[str], fails: _Fails
) -> Launch | None:
    """A wrong rule asks for the wrong thing, so its sites are bisected, in the model's order."""
    needed = {need for class_id in classes for need in find_class(class_id).needs}
    sites = [x for x in least.decisions if x.status is Status.FIRED]
    sites = [x for x in sites if x.class_id in set(classes) - needed]
    sites.sort(key=lambda site: max(site.origin, default=0))

    def without(profile: CompileProfile, site: Decision) -> CompileProfile:
        for phase in (None, "prefill", "decode"):
            profile = profile.with_class(site.class_id, False, phase=phase, site=site.site)
        return profile

    low, high = 0, len(sites) - 1
    while low < high:
        middle = (low + high) // 2
        broken = fails(reduce(without, sites[middle + 1 :], least.profile))
        low, high = (low, middle) if broken else (middle + 1, high)
    if not sites:
        return None
    site = sites[low]
    covering = [x for x in start.program.launches if set(x.origin) & set(site.origin)]
    return next(iter([x for x in covering if site.class_id in x.classes] or covering), None)
