"""Settings of Python itself, for a process that is Studio's own."""

import gc
import sys

_COLLECTIONS = 5_000, 1, 500
"""Graphs are many objects with no cycles among them. By default the collector walks them all again
and again, and stops every thread for as long as a whole compile takes."""

_TURN_S = 0.001
"""The screen's thread waits this long for a busy one, each time that it reads or writes."""


def tune_interpreter() -> None:
    gc.set_threshold(*_COLLECTIONS)
    sys.setswitchinterval(_TURN_S)
