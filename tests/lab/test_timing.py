"""The statistics, on a scripted clock."""

import math
import random

import pytest

from rlx_studio.lab.intervals import median_interval
from rlx_studio.lab.timing import Budget, compare


def finish(steps):
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize(("count", "rank"), [(8, 1), (11, 1), (12, 2), (20, 4), (100, 37)])
def test_the_interval_is_that_of_the_sign_test_s_table(count, rank):
    assert median_interval(range(1, count + 1)) == (rank, count + 1 - rank)


def test_too_few_samples_bound_nothing():
    assert median_interval([1, 2, 3]) == (-math.inf, math.inf)


def compared(slowdown, seed):
    """Noise, on a clock that drifts by far more than the change."""
    rng, drift = random.Random(seed), iter(range(10**6))
    random.seed(seed)

    def clock(factor):
        return lambda: 1e-3 * factor * (1 + 0.002 * next(drift) + abs(rng.gauss(0, 0.02)))

    return finish(compare(clock(slowdown), clock(1), Budget(0, 100)))[1]


def test_a_step_compared_with_itself_rarely_shows_a_change():
    assert sum(compared(1, seed).measurable for seed in range(200)) <= 6


def test_a_small_change_is_found_through_the_drift():
    change = compared(1.03, seed=0)
    assert 0 < change.low_ms < 0.036 < change.high_ms
