"""The method behind every time that Studio shows.

These are generators: they yield between steps, which is where a newer request can take over.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from rlx_studio.lab.measurement import Change
from rlx_studio.lab.timing.intervals import CONFIDENCE, median_interval, samples_needed
from rlx_studio.runtime.worker_state import Pausing

T = TypeVar("T")
Timed = Callable[[], float]
"""Does the work once, and returns the seconds that it took."""
Loader = Callable[[], Timed]
"""Puts a program on the device afresh, and runs it once."""


class Budget(NamedTuple):
    """Sampling goes on until both are spent."""

    seconds: float
    samples: int


PAIRS = Budget(0.04, 1)
MAX_BLOCKS = 3
STEADY = 0.008
"""The standard error of a round, as a fraction of the step, at which 3% stands out."""

RACE_ROUNDS = 8
LEAST_GAIN = 0.003
CLEAR_GAIN = 0.05
"""A step that is this far ahead may lose two rounds, and any other one."""
HOPELESS = 1.0


def repeat(sample: Callable[[], T], budget: Budget) -> Pausing[list[T]]:
    samples, deadline = list[T](), time.perf_counter() + budget.seconds
    while len(samples) < budget.samples or time.perf_counter() < deadline:
        samples.append(sample())
        yield
    return samples


def median_ms(step: Timed, budget: Budget) -> Pausing[float]:
    return statistics.median((yield from repeat(step, budget))) * 1e3


class Round(NamedTuple):
    """Medians over the pairs that two fresh loads ran, in milliseconds."""

    step_ms: float
    baseline_ms: float
    delta_ms: float


def play_round(load: Loader, load_baseline: Loader, pairs: Budget, blocks: int) -> Pausing[Round]:
    """Loads and runs come in a random order, so placement and drift favour neither side.

    Pairs that scatter get up to `blocks` budgets. Scatter is blind to which side is ahead.
    """
    step, baseline = _in_either_order(load, load_baseline)
    timed = list[tuple[float, float]]()
    for _ in range(blocks):
        timed += yield from repeat(lambda: _in_either_order(step, baseline), pairs)
        if _is_steady(timed):
            break
    columns = zip(*((ours, theirs, ours - theirs) for ours, theirs in timed), strict=True)
    return Round(*(statistics.median(column) * 1e3 for column in columns))


def compare(
    load: Loader,
    load_baseline: Loader,
    confidence: float = CONFIDENCE,
    pairs: Budget = PAIRS,
    software: bool = False,
) -> Pausing[tuple[float, Change]]:
    """The step's time and its change. A software adapter never steadies, so is not waited for.

    Two loads of one program can differ by a constant, which no number of runs averages away. So a
    round of fresh loads is one sample, and how many there are is fixed before any is seen.
    """
    rounds, blocks = [], 1 if software else MAX_BLOCKS
    for _ in range(samples_needed(confidence)):
        rounds.append((yield from play_round(load, load_baseline, pairs, blocks)))
    return summarise(rounds, confidence)


def race(load: Loader, load_baseline: Loader, pairs: Budget = PAIRS) -> Pausing[list[Round]]:
    """A search's quick comparison, which ends as soon as the step cannot win. It proves nothing."""
    rounds = list[Round]()
    while len(rounds) < RACE_ROUNDS and _may_win(rounds):
        rounds.append((yield from play_round(load, load_baseline, pairs, blocks=1)))
    return rounds


def won(rounds: Sequence[Round]) -> bool:
    return len(rounds) >= RACE_ROUNDS and _may_win(rounds) and slowdown(rounds) <= -LEAST_GAIN


def slowdown(rounds: Sequence[Round]) -> float:
    """As a fraction of the baseline's time."""
    return statistics.median(each.delta_ms / each.baseline_ms for each in rounds)


def summarise(rounds: Sequence[Round], confidence: float) -> tuple[float, Change]:
    step_ms, baseline_ms, delta_ms = map(statistics.median, zip(*rounds, strict=True))
    interval = median_interval([each.delta_ms for each in rounds], confidence)
    return step_ms, Change(baseline_ms, delta_ms, *interval)


def _may_win(rounds: Sequence[Round]) -> bool:
    if not rounds:
        return True
    losses, margin = sum(each.delta_ms >= 0 for each in rounds), slowdown(rounds)
    return losses <= 1 + (margin <= -CLEAR_GAIN) and margin < HOPELESS


def _is_steady(pairs: Sequence[tuple[float, float]]) -> bool:
    """A median's standard error is about 1.86 median deviations over the root of the count."""
    shares = [2 * (ours - theirs) / (ours + theirs) for ours, theirs in pairs]
    middle = statistics.median(shares)
    deviation = statistics.median(abs(share - middle) for share in shares)
    return 1.86 * deviation <= STEADY * math.sqrt(len(shares))


def _in_either_order(first: Callable[[], T], second: Callable[[], T]) -> tuple[T, T]:
    return (first(), second()) if random.getrandbits(1) else (second(), first())[::-1]
