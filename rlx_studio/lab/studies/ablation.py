"""Ablation: each class's gain, from the step with it against the same step without."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Event

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir.backend import Adapter
from rlx_studio.lab.class_switches import fired, is_active, switched
from rlx_studio.lab.connection import SupersededError
from rlx_studio.lab.context import Context
from rlx_studio.lab.measurement import Accuracy, Change
from rlx_studio.lab.studies.error_checker import ErrorChecker
from rlx_studio.lab.studies.study import Progress, Steps
from rlx_studio.lab.timing.bytes_moved import bytes_moved
from rlx_studio.models.model import Model, Workload
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import find_class

AXES = ("seq", "batch", "past")


@dataclass(frozen=True)
class ClassGain:
    """Savings are those of having the class on, whichever way the profile has it."""

    class_id: str
    on: bool
    """In the profile."""
    sites: int
    fired: int | None = 0
    """With the class on."""
    launches_saved: int | None = 0
    bytes_saved: int | None = 0
    """An estimate, from shapes. Each of these three is None if it takes a program that does not
    compile."""
    change: Change | None = None
    """On, against off. None if both are one program, or if there is a `failure`."""
    error: float | None = None
    error_off: float | None = None
    """Each is against the unrounded model, so it includes what a lossy profile costs."""
    failure: str = ""
    """Why it was not timed: one setting of the switch cannot run, or gives a wrong result."""

    @property
    def gain_ms(self) -> float:
        return -self.change.delta_ms if self.change else 0.0


@dataclass(frozen=True)
class Ablation:
    adapter: Adapter
    workload: Workload
    classes: tuple[ClassGain, ...] = ()
    """The largest gain first. All their intervals hold together, with 99% confidence."""
    complete: bool = False


@dataclass(frozen=True)
class Sweep:
    axis: str
    points: dict[int, Ablation]


def ablate(
    context: Context, profile: CompileProfile, only: Sequence[str], stop: Event, shapes: int = 1
) -> Steps[Ablation]:
    """`shapes` is how many such tables are read together, which widens the intervals."""
    wanted = {find_class(name).id for name in only}
    result = Ablation(context.adapter, context.workload)
    yield Progress(0, "computing the reference", result)
    start = context.compile(profile)
    sites = Counter(x.class_id for x in start.decisions if x.class_id in wanted or not wanted)
    checker = ErrorChecker(context, start)
    accuracy = checker.accuracy(start)
    rows = [
        ClassGain(x, profile.is_on(x, context.workload.phase), 0) for x in wanted - sites.keys()
    ]
    absent = len(rows)

    def finished(row: ClassGain) -> ClassGain:
        try:
            for findings in _weigh(row, context, checker, start, accuracy, len(sites) * shapes):
                row = findings
        except SupersededError:
            raise
        except StudioError as failure:
            row = replace(row, failure=str(failure))
        return row

    with context.lanes() as lanes:
        for class_id, count in sites.items():
            result = replace(result, classes=_ranked(rows))
            yield Progress((len(rows) - absent) / len(sites), find_class(class_id).label, result)
            if stop.is_set():
                break
            rows += lanes.submit(
                partial(finished, ClassGain(class_id, is_active(start, class_id), count))
            )
        rows += lanes.finish()
    return replace(result, classes=_ranked(rows), complete=len(rows) - absent == len(sites))


def sweep(
    axis: str,
    contexts: Mapping[int, Context],
    profile: CompileProfile,
    only: Sequence[str],
    stop: Event,
) -> Steps[Sweep]:
    points = dict[int, Ablation]()
    for done, (value, context) in enumerate(contexts.items()):
        if stop.is_set():
            points[value] = Ablation(context.adapter, context.workload)
        steps = ablate(context, profile, only, stop, len(contexts))
        while value not in points:
            try:
                fraction, message, _ = next(steps)
            except StopIteration as end:
                points[value] = end.value
            else:
                so_far = Sweep(axis, dict(points))
                yield Progress(
                    (done + fraction) / len(contexts), f"{axis} {value}: {message}", so_far
                )
    return Sweep(axis, points)


def along(model: Model, step: Workload, axis: str, values: Sequence[int]) -> dict[int, Workload]:
    """The step at each value. Only a prefill can have its length varied."""
    if axis not in AXES:
        raise unknown("sweep axis", axis, AXES)
    phase, shape = step.phase, {"batch": step.batch, "seq": step.seq, "past": step.past}
    if axis == "seq" and phase == "decode":
        phase, shape["past"] = "prefill", 0
    return {value: model.workload(phase, **shape | {axis: value}) for value in sorted(values)}


def _weigh(
    row: ClassGain,
    context: Context,
    checker: ErrorChecker,
    start: Compilation,
    own: Accuracy,
    among: int,
) -> Iterator[ClassGain]:
    """The row as it stands ahead of each step that can fail, so that a failure loses no fact."""
    row = replace(row, fired=None, launches_saved=None, bytes_saved=None)
    if row.on:
        row = replace(row, fired=fired(start)[row.class_id], error=own.distance)
    else:
        row = replace(row, error_off=own.distance)
    yield row
    other = context.compile(switched(start.profile, row.class_id, not row.on, None))
    on, off = (start, other) if row.on else (other, start)
    moved = [
        sum(bytes_moved(x, context.workload.past) for x in y.program.launches) for y in (on, off)
    ]
    row = replace(
        row,
        fired=fired(on)[row.class_id],
        launches_saved=len(off.program.launches) - len(on.program.launches),
        bytes_saved=moved[1] - moved[0],
    )
    yield row
    if context.fingerprint(other) == context.fingerprint(start):
        yield replace(row, error=own.distance, error_off=own.distance)
        return
    with_it, without = (own, checker.accuracy(other))[:: 1 if row.on else -1]
    yield (row := replace(row, error=with_it.distance, error_off=without.distance))
    if wrong := [name for name, x in (("on", with_it), ("off", without)) if not x.passed]:
        yield replace(row, failure=f"the error is over its bound with it {' and '.join(wrong)}")
    else:
        yield replace(row, change=context.compare(*_edited_alike(context, on, off), among)[1])


def _edited_alike(
    context: Context, on: Compilation, off: Compilation
) -> tuple[Compilation, Compilation]:
    """Without the edits that only one side has a kernel for, whose effect is not the class's."""
    stale = [set(context.stale_edits(x)) for x in (on, off)]
    kept = tuple(x for x in on.profile.kernel_edits if x not in stale[0] ^ stale[1])
    on, off = (context.compile(replace(x.profile, kernel_edits=kept)) for x in (on, off))
    return on, off


def _ranked(rows: Sequence[ClassGain]) -> tuple[ClassGain, ...]:
    return tuple(sorted(rows, key=lambda row: (not row.change, -row.gain_ms, row.class_id)))
