"""A confidence interval that assumes nothing about how times are distributed."""

import itertools
import math
from collections.abc import Sequence

CONFIDENCE = 0.99


def corrected(comparisons: int) -> float:
    """The confidence of each of several intervals, so that all hold together (Bonferroni)."""
    return 1 - (1 - CONFIDENCE) / max(comparisons, 1)


def samples_needed(confidence: float) -> int:
    """The fewest samples whose interval survives one outlier on each side."""
    return next(count for count in itertools.count(1) if _rank(count, confidence) > 1)


def median_interval(
    samples: Sequence[float], confidence: float = CONFIDENCE
) -> tuple[float, float]:
    """The sign test's interval: the order statistics between which the true median lies."""
    ordered, rank = sorted(samples), _rank(len(samples), confidence)
    return (ordered[rank - 1], ordered[-rank]) if rank else (-math.inf, math.inf)


def _rank(count: int, confidence: float) -> int:
    """How far in from each end the interval lies; 0 if not even the whole range is enough."""
    rank, tail = 0, 1
    while 2 * tail / 2**count <= 1 - confidence:
        rank += 1
        tail += math.comb(count, rank)
    return rank
