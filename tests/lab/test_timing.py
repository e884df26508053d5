"""The statistics, on a scripted clock."""

import math
import random

import pytest

from rlx_studio.lab.timing.intervals import corrected, median_interval, samples_needed
from rlx_studio.lab.timing.method import Budget, compare, race, won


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


def test_a_corrected_interval_is_wider_and_needs_more_samples():
    assert corrected(20) == pytest.approx(0.9995)
    # 2 * P(X <= 1) for a fair coin is 26/4096 at 12 tosses, and 36/131072 at 17.
    assert (samples_needed(0.99), samples_needed(corrected(20))) == (12, 17)
    assert median_interval(range(1, 21), corrected(20)) == (3, 18)


def loaders(slowdown, seed, placement=0.004):
    """Noise, on a clock that drifts by far more than the change. Each load is off by a constant,
    and the first of every two is favoured."""
    rng, drift, loads = random.Random(seed), iter(range(10**6)), iter(range(10**6))
    random.seed(seed)

    def loader(factor):
        def load():
            luck = factor * (1 + rng.gauss(0, placement) + placement * (next(loads) % 2))
            return lambda: 1e-3 * luck * (1 + 0.0005 * next(drift) + abs(rng.gauss(0, 0.02)))

        return load

    return loader(slowdown), loader(1)


def compared(slowdown, seed, **noise):
    return finish(compare(*loaders(slowdown, seed, **noise), pairs=Budget(0, 15)))[1]


@pytest.mark.parametrize("placement", [0, 0.05])
def test_a_step_compared_with_itself_rarely_shows_a_change(placement):
    assert sum(compared(1, seed, placement=placement).measurable for seed in range(200)) <= 6


def test_a_small_change_is_found_through_the_drift():
    changes = [compared(1.03, seed) for seed in range(100)]
    assert sum(change.low_ms > 0 for change in changes) >= 97
    assert sum(x.low_ms < 0.03 * x.baseline_ms < x.high_ms for x in changes) >= 95


def test_a_race_drops_a_loser_early_and_sees_a_winner_through():
    slower, faster = (finish(race(*loaders(x, seed=0), Budget(0, 15))) for x in (1.2, 0.95))
    assert (len(slower), won(slower), won(faster)) == (2, False, True)


def test_only_a_noisy_comparison_takes_longer():
    def runs(noise):
        rng, count = random.Random(0), iter(range(10**6))

        def load():
            return lambda: 1 + noise * rng.random() + 0 * next(count)

        finish(compare(load, load, pairs=Budget(0, 15)))
        return next(count)

    assert (runs(0.001), runs(0.5)) == (12 * 15 * 2, 3 * 12 * 15 * 2)
