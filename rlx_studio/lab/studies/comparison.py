"""The `diff` study: two profiles side by side."""

import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from threading import Event
from typing import NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Status
from rlx_studio.errors import NoAdapterError
from rlx_studio.ir.backend import Adapter
from rlx_studio.lab import device_jobs
from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Accuracy, Change
from rlx_studio.lab.studies.error_checker import ErrorChecker
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.lab.timing.kernel_times import KernelTime, kernel_times
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.fields import FIELDS, OWN_FIELDS, spell
from rlx_studio.runtime.layer_programs import device_bytes


class Side(NamedTuple):
    launches: int
    device_bytes: int
    temporary_bytes: int
    step_ms: float | None = None
    accuracy: Accuracy | None = None


class DecisionChange(NamedTuple):
    class_id: str
    site: str
    a: Status | None
    b: Status | None
    """None where that profile leaves the class no such site."""


@dataclass(frozen=True)
class Difference:
    a: Side
    b: Side
    settings: dict[str, tuple[str, str]]
    """The keys and schedules that differ, with the value in each."""
    decisions: tuple[DecisionChange, ...]
    kernels: dict[str, tuple[int, int]]
    """The launches whose number of runs differs, by name."""
    identical: bool
    """Whether both give one program, which is then not timed against itself."""
    adapter: Adapter | None = None
    change: Change | None = None
    """Of `b`, against `a`. Neither is timed if either result is wrong."""
    kernel_times: dict[str, tuple[KernelTime | None, KernelTime | None]] = field(
        default_factory=dict
    )
    """Each kernel in `a` and in `b`, timed in turns. None where that program has no such kernel."""
    edited: frozenset[str] = frozenset()
    """The names of the kernels that run an edited shader in either."""


def diff(context: Context, a: CompileProfile, b: CompileProfile, stop: Event) -> Steps[Difference]:
    yield Progress(0, "compiling")
    first, second = context.compile(a), context.compile(b)
    result = Difference(
        _side(first),
        _side(second),
        _settings(a, b),
        _decisions(first, second),
        _kernels(first, second),
        context.fingerprint(first) == context.fingerprint(second),
    )
    try:
        result = replace(result, adapter=context.adapter)
    except NoAdapterError:
        return result
    yield Progress(0.1, "computing the reference", result)
    checker = ErrorChecker(context, first)
    left = checker.accuracy(first)
    right = (checker if second.hir is first.hir else ErrorChecker(context, second)).accuracy(second)
    result = replace(
        result, a=result.a._replace(accuracy=left), b=result.b._replace(accuracy=right)
    )
    yield Progress(0.5, "timing", result)
    if stop.is_set() or not (left.passed and right.passed):
        return result
    change = None
    if result.identical:
        a_ms = b_ms = context.quick_time(first).step_ms
    else:
        b_ms, change = context.compare(second, first, among=1)
        a_ms = change.baseline_ms
    timed_a, timed_b = result.a._replace(step_ms=a_ms), result.b._replace(step_ms=b_ms)
    result = replace(result, a=timed_a, b=timed_b, change=change)
    if result.identical:
        return result
    yield Progress(0.9, "timing the kernels", result)
    programs = context.render(second), context.render(first)
    turns = context.call(device_jobs.kernels_in_turns, context.trial(second), *programs)
    before, after = turns.before or {}, kernel_times(programs[0], turns.launch_ms)
    pairs = {label: (before.get(label), after.get(label)) for label in after | dict(before)}
    edited = (y.name for x in programs for y in x.launches if x.kernels[y.kernel].source.edited)
    return replace(result, kernel_times=pairs, edited=frozenset(edited))


def _side(compilation: Compilation) -> Side:
    program = compilation.program
    return Side(len(program.launches), device_bytes(program), sum(program.slots))


def _settings(*profiles: CompileProfile) -> dict[str, tuple[str, str]]:
    def spelt(profile: CompileProfile) -> dict[str, str]:
        experiments = {str(x): "on" for x in profile.regroupings} | {
            str(x): f"version {zlib.crc32(x.text.encode()):08x}" for x in profile.kernel_edits
        }
        settings = {x.key: spell(profile.get(x.key)) for x in FIELDS + OWN_FIELDS}
        settings |= {x.key: spell(x.format) for x in profile.mix.formats}
        return (
            settings
            | experiments
            | {
                f"studio.schedules.{key}": " ".join(f"{name}={value}" for name, value in schedule)
                for key, schedule in profile.schedules
            }
        )

    a, b = map(spelt, profiles)
    pairs = {key: (a.get(key, "default"), b.get(key, "default")) for key in a | b}
    return {key: (left, right) for key, (left, right) in pairs.items() if left != right}


def _decisions(*both: Compilation) -> tuple[DecisionChange, ...]:
    a, b = ({(x.class_id, x.site): x.status for x in each.decisions} for each in both)
    changes = (DecisionChange(*key, a.get(key), b.get(key)) for key in a | b)
    return tuple(change for change in changes if change.a != change.b)


def _kernels(*both: Compilation) -> dict[str, tuple[int, int]]:
    a, b = (Counter(launch.name for launch in each.program.launches) for each in both)
    return {name: (a[name], b[name]) for name in a | b if a[name] != b[name]}
