"""A confidence interval that assumes nothing about how times are distributed."""

import math
from collections.abc import Sequence

CONFIDENCE = 0.99
FEWEST_SAMPLES = 8
"""With fewer, not even the whole range covers the median with that confidence."""


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """The sign test's interval: the order statistics between which the true median lies."""
    count, ordered = len(samples), sorted(samples)
    if count < FEWEST_SAMPLES:
        return -math.inf, math.inf
    dropped, tail = 0, 1 + count
    while 2 * tail / 2**count <= 1 - CONFIDENCE:
        dropped += 1
        tail += math.comb(count, dropped + 1)
    return ordered[dropped], ordered[-1 - dropped]
