"""Hill climbing: a move is kept if it wins a race against the best so far, and is still right."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.pipeline import assert_clean
from rlx_studio.errors import StudioError
from rlx_studio.lab.connection import Lanes
from rlx_studio.lab.context import Context, if_it_runs
from rlx_studio.lab.studies.error_checker import ErrorChecker
from rlx_studio.lab.timing.method import LEAST_GAIN, Round, slowdown, won
from rlx_studio.lab.tuning.candidates import (
    Candidate,
    class_moves,
    join_moves,
    pair_moves,
    setting_moves,
)
from rlx_studio.lab.tuning.schedules import ScheduleSurvey, has_schedules
from rlx_studio.lab.tuning.timing_cache import TimingCache
from rlx_studio.profile.compile_profile import CompileProfile

Moves = Callable[[CompileProfile], Iterable[Candidate]]
"""What to try on top of the best profile so far."""

_Stage = Callable[[Callable[[], bool]], Iterator[str]]
"""Yields the name of each thing before it tries it, while it is told that there is time."""


_Entrants = dict[Context, tuple[Compilation, str]]
"""A profile's compilation for each step, and its fingerprint."""


class _Win(NamedTuple):
    move: Candidate
    entrants: _Entrants
    over: _Entrants


class Search:
    """`seconds_left` is asked again and again, and the search ends once it is not above 0.

    Several lanes race several moves against one leader. The first winner is kept, and any other
    must race again, on top of it. A stage does not wait for the last one's races, unless it is a
    survey of schedules, which needs every lane.
    """

    def __init__(
        self,
        checkers: Mapping[Context, ErrorChecker],
        start: CompileProfile,
        max_error: float | None,
        seconds_left: Callable[[], float],
        lanes: Lanes[Any],
    ) -> None:
        self.best, self.kept, self.tried = start, list[str](), 0
        self.round_seconds = dict.fromkeys(checkers, 0.0)
        """The longest that a round of each step has taken, from which to foresee others."""
        self.exhausted = False
        self._checkers, self._max_error, self._seconds_left = checkers, max_error, seconds_left
        self._timing_cache = TimingCache(next(iter(checkers)).adapter)
        self._leaders = {context: _entrant(context, start) for context in checkers}
        self._lanes = lanes
        self._raced = set[object]()
        self._considered = set[tuple[CompileProfile, CompileProfile]]()

    def run(self, only: Moves | None = None) -> Iterator[str]:
        """Passes over every stage, until one finds nothing. No stage may starve those after it.

        `only` takes the place of them all.
        """
        lossy, contexts = self._max_error is not None, list(self._checkers)
        stages: list[_Stage] = [
            *(partial(self._try_each, partial(class_moves, x, lossy=lossy)) for x in contexts),
            *(partial(self._reschedule, x) for x in contexts),
            *(partial(self._try_each, partial(join_moves, x)) for x in contexts),
            *(partial(self._try_each, partial(pair_moves, x, lossy=lossy)) for x in contexts),
        ]
        while self._seconds_left() > 0:
            before = self.best
            yield from self._try_each(only or partial(setting_moves, lossy=lossy), self._share(1))
            finished = self._seconds_left() > 0
            for number, stage in enumerate([] if only else stages):
                has_time = self._share(min(1, 1.3 / (len(stages) - number)))
                yield from stage(has_time)
                finished &= has_time()
            self._finish()
            if self.best == before and finished:
                self.exhausted = True
                return

    def _share(self, fraction: float) -> Callable[[], bool]:
        reserved = max(0, self._seconds_left() * (1 - fraction))
        return lambda: self._seconds_left() > reserved

    def _try_each(self, moves: Moves, has_time: Callable[[], bool]) -> Iterator[str]:
        for move in moves(self.best) if has_time() else ():
            yield move.name
            if not has_time():
                break
            self._try(move)

    def _reschedule(self, context: Context, has_time: Callable[[], bool]) -> Iterator[str]:
        before = None
        while self.best != before and has_time() and has_schedules(context, self.best):
            yield f"timing kernel schedules for {context.workload.phase}"
            self._finish()
            before = self.best
            survey = ScheduleSurvey(context, before, self._timing_cache, self._lanes)
            while not survey.finished and has_time():
                survey.advance()
                yield f"timing kernel schedules for {context.workload.phase}"
            survey.finish()
            for move in survey.proposals():
                if self._seconds_left() > 0:
                    yield move.name
                    self._try(move)
            self._finish()

    def _try(self, move: Candidate) -> None:
        if contest := self._contest(move):
            self._settle(self._lanes.submit(contest))

    def _finish(self) -> None:
        while outcomes := self._lanes.finish():
            self._settle(outcomes)

    def _settle(self, outcomes: Iterable[_Win | None]) -> None:
        for win in filter(None, outcomes):
            if win.over is self._leaders:
                self._keep(win.move, win.entrants)
            elif self._seconds_left() > 0:
                self._try(win.move)

    def _contest(self, move: Candidate) -> Callable[[], _Win | None] | None:
        """Its race, unless it does not compile, changes no program, or has been run."""
        with if_it_runs(move.name):
            candidate = move.apply(self.best)
            if candidate == self.best or (candidate, self.best) in self._considered:
                return None
            self._considered.add((candidate, self.best))
            entrants = {context: _entrant(context, candidate) for context in self._checkers}
            pairing = tuple((entrants[x][1], self._leaders[x][1]) for x in entrants)
            if any(ours != theirs for ours, theirs in pairing) and pairing not in self._raced:
                self._raced.add(pairing)
                self.tried += 1
                return partial(self._judge, _Win(move, entrants, self._leaders))
        return None

    def _judge(self, claim: _Win) -> _Win | None:
        with if_it_runs(claim.move.name):
            if self._is_better(claim.entrants, claim.over):
                return claim
        return None

    def _keep(self, move: Candidate, entrants: _Entrants) -> None:
        """Or just one of its parts, if that alone gives the same programs."""
        for part in move.parts:
            with suppress(StudioError):
                alone = {context: _entrant(context, part.apply(self.best)) for context in entrants}
                if all(alone[context][1] == entrants[context][1] for context in entrants):
                    move, entrants = part, alone
                    break
        self.best, self._leaders = move.apply(self.best), entrants
        self.kept.append(move.name)

    def _is_better(self, entrants: _Entrants, leaders: _Entrants) -> bool:
        """Faster in one step, slower in none, and within the error bound in all."""
        changed = {context: x for context, x in entrants.items() if x[1] != leaders[context][1]}
        faster = False
        for context, (compilation, fingerprint) in changed.items():
            assert_clean(compilation)
            rounds = self._race(context, compilation, fingerprint, *leaders[context])
            if slowdown(rounds) > LEAST_GAIN:
                return False
            faster |= won(rounds)
        return faster and all(
            self._checkers[context].accuracy(compilation, self._max_error).passed
            for context, (compilation, _) in changed.items()
        )

    def _race(
        self,
        context: Context,
        compilation: Compilation,
        fingerprint: str,
        leader: Compilation,
        theirs: str,
    ) -> list[Round]:
        subject, width = (context.workload.past, fingerprint, theirs), len(Round._fields)
        numbers = self._timing_cache.recall(subject)
        if not numbers or len(numbers) % width != 1:
            rounds, seconds = context.race(compilation, leader)
            self._timing_cache.record(subject, numbers := [seconds, *chain.from_iterable(rounds)])
        self.round_seconds[context] = max(self.round_seconds[context], numbers[0])
        return [Round(*numbers[at : at + width]) for at in range(1, len(numbers), width)]


def _entrant(context: Context, profile: CompileProfile) -> tuple[Compilation, str]:
    compilation = context.compile(profile)
    return compilation, context.fingerprint(compilation)
