"""The one clock by which Studio and its peers are both timed."""

import statistics
import time
from collections.abc import Callable


def sustained_ms(step: Callable[[], object], seconds: float = 3) -> float:
    """The median of the later half of a sustained run, by when a card's clocks have risen."""
    spans, deadline = list[float](), time.perf_counter() + seconds
    while len(spans) < 8 or time.perf_counter() < deadline:
        start = time.perf_counter()
        step()
        spans.append(time.perf_counter() - start)
    return statistics.median(spans[len(spans) // 2 :]) * 1e3
