"""Garbage collection and thread switching, set for a process that is Studio's own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_COLLECTIONS = 5_000, 1, 500
"""Graphs are many objects with no cycles among them. By default the collector walks them all again
and again, and stops every thread for as long as a whole compile takes."""

_TURN_S = 0.001
"""The screen's thread waits this long for a busy one, each time that it reads or writes."""


def tune_interpreter() -> None:
    gc.set_threshold(*_COLLECTIONS)
    sys.setswitchinterval(_TURN_S)


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """For work that someone waits for, and whose objects nearly all live on: the collector would
    walk each of them twice meanwhile, which takes a fifth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.collect(1)
        gc.enable()
