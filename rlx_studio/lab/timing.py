"""The method behind every time that Studio shows.

These are generators: they yield between steps, which is where a newer request can take over.
"""

import random
import statistics
import time
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

from rlx_studio.lab.intervals import median_interval
from rlx_studio.lab.measurement import Change

T = TypeVar("T")
Pausing = Generator[None, None, T]
Timed = Callable[[], float]
"""Does the work once, and returns the seconds that it took."""


class Budget(NamedTuple):
    """Sampling goes on until both are spent."""

    seconds: float
    samples: int


def repeat(sample: Callable[[], T], budget: Budget) -> Pausing[list[T]]:
    samples, deadline = list[T](), time.perf_counter() + budget.seconds
    while len(samples) < budget.samples or time.perf_counter() < deadline:
        samples.append(sample())
        yield
    return samples


def median_ms(step: Timed, budget: Budget) -> Pausing[float]:
    return statistics.median((yield from repeat(step, budget))) * 1e3


def compare(step: Timed, baseline: Timed, budget: Budget) -> Pausing[tuple[float, Change]]:
    """The step's time and its change. Pairs run in a random order, so drift hits both alike."""

    def pair() -> tuple[float, float]:
        return (step(), baseline()) if random.getrandbits(1) else (baseline(), step())[::-1]

    pairs = yield from repeat(pair, budget)
    deltas = [(ours - theirs) * 1e3 for ours, theirs in pairs]
    step_ms, baseline_ms = (statistics.median(side) * 1e3 for side in zip(*pairs, strict=True))
    return step_ms, Change(baseline_ms, statistics.median(deltas), *median_interval(deltas))
