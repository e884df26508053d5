"""The schedule survey. Timestamps tell launches apart, so one run tries one for every key."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from rlx_studio.ir.program import Program
from rlx_studio.ir.target import Schedule
from rlx_studio.lab.connection import Lanes
from rlx_studio.lab.context import Context, if_it_runs
from rlx_studio.lab.tuning.candidates import Candidate, together
from rlx_studio.lab.tuning.timing_cache import TimingCache
from rlx_studio.profile.compile_profile import CompileProfile

LEAST_KERNEL_GAIN = 0.03
MAX_TRIED_ALONE = 3


_Gains = dict[str, tuple[float, Schedule]]
"""For some keys, the milliseconds that a schedule saves."""


class _Knob(NamedTuple):
    launches: frozenset[int]
    untried: list[Schedule]


class ScheduleSurvey:
    """The time of each key's launches under the schedule in force and under its neighbours."""

    def __init__(
        self,
        context: Context,
        profile: CompileProfile,
        timing_cache: TimingCache,
        lanes: Lanes[_Gains],
    ) -> None:
        self._context, self._profile, self._timing_cache = context, profile, timing_cache
        self._lanes = lanes
        self._knobs = _knobs(context, context.compile(profile).program)
        self._own = self._times({}, list(self._knobs))
        self._best: _Gains = {}

    @property
    def finished(self) -> bool:
        return not any(self._knobs[key].untried for key in self._own)

    def advance(self) -> None:
        """Try the next neighbour of as many keys as share no launch, the costliest first."""
        batch, taken = dict[str, Schedule](), set[int]()
        for key in sorted(self._own, key=self._own.__getitem__, reverse=True):
            launches, untried = self._knobs[key]
            if untried and taken.isdisjoint(launches):
                batch[key] = untried.pop(0)
                taken |= launches
        self._note(self._lanes.submit(partial(self._gains, batch)))

    def finish(self) -> None:
        self._note(self._lanes.finish())

    def proposals(self) -> Iterator[Candidate]:
        """All the winners at once; then, in case one of them misled, the largest each alone."""
        ranked = sorted(self._best, key=self._best.__getitem__, reverse=True)
        moves = [_move(key, self._best[key][1]) for key in ranked]
        if len(moves) > 1:
            yield together(*moves)._replace(name=f"schedules of {len(moves)} kernels")
        yield from moves[:MAX_TRIED_ALONE]

    def _gains(self, batch: dict[str, Schedule]) -> _Gains:
        """Against the times on this very device, which the cache holds after its first batch."""
        with if_it_runs("some kernel schedules"):
            own, times = self._times({}, list(self._knobs)), self._times(batch, list(batch))
            clear = (
                key for key in own.keys() & times if times[key] < own[key] * (1 - LEAST_KERNEL_GAIN)
            )
            return {key: (own[key] - times[key], batch[key]) for key in sorted(clear)}
        return {}

    def _note(self, found: Iterable[_Gains]) -> None:
        for gains in found:
            self._best |= {key: x for key, x in gains.items() if x > self._best.get(key, (0.0,))}

    def _times(self, batch: dict[str, Schedule], keys: list[str]) -> dict[str, float]:
        context = self._context
        compilation = context.compile(
            together(*map(_move, batch, batch.values())).apply(self._profile)
        )
        sources = context.render(compilation).sources
        subjects = {
            key: (
                context.place,
                context.workload.past,
                [sources[x] for x in sorted(self._knobs[key].launches)],
            )
            for key in keys
        }
        if not all(map(self._timing_cache.recall, subjects.values())):
            if (launch_ms := context.quick_time(compilation).launch_ms) is None:
                return {}
            for key, subject in subjects.items():
                total = sum(launch_ms[x] for x in self._knobs[key].launches)
                self._timing_cache.record(subject, [total])
        return {key: sum(self._timing_cache.recall(x) or ()) for key, x in subjects.items()}


def has_schedules(context: Context, profile: CompileProfile) -> bool:
    return bool(_knobs(context, context.compile(profile).program))


def _knobs(context: Context, program: Program) -> dict[str, _Knob]:
    """A neighbour must suit every kernel that has its key."""
    kernels = defaultdict(list)
    for index, launch in enumerate(program.launches):
        kernels[launch.kernel].append(index)
    knobs = dict[str, _Knob]()
    for indices in kernels.values():
        offered = context.backend.schedules(program.launches[indices[0]], program.target)
        for key, (_, *neighbours) in offered.items():
            launches, agreed = knobs.get(key, (frozenset[int](), neighbours))
            knobs[key] = _Knob(launches | set(indices), [x for x in agreed if x in neighbours])
    return knobs


def _move(key: str, schedule: Schedule) -> Candidate:
    name = f"{key} {' '.join(f'{field}={value}' for field, value in schedule)}"
    return Candidate(name, partial(CompileProfile.with_schedule, key=key, values=dict(schedule)))
