"""Exit handling: system faults, signals and interrupts."""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from rlx_studio.errors import machine_fault
from rlx_studio.process.signals import endings, exit_after, status_of

_STRAGGLERS_S = 1


def reporting_faults(command: Callable[[], int]) -> int:
    try:
        status = command()
        print(end="", flush=True)
    except BrokenPipeError:
        return 1
    except Exception as error:
        if (cause := machine_fault(error)) is None:
            raise
        with suppress(OSError):
            print(f"rlx-studio: {cause}", file=sys.stderr, flush=True)
        return 2
    return status


def as_the_process(command: Callable[[], int]) -> int:
    """Each signal unwinds as Ctrl-C does, and decides the status whatever a library makes of it."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows gives a pipe a code page with no ✓.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    with endings(_interrupt) as received:
        try:
            status = command()
        except BaseException:
            if not received:
                raise
        status = status_of(received[0]) if received else status
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _drop_unwritable_output()
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        exit_after(_STRAGGLERS_S, status)  # Python would wait for work that nobody wants now.
    return status


class _Interrupt(KeyboardInterrupt):
    """Once a plain one has passed through `exec`, Python ends by SIGINT whatever the status."""


def _interrupt() -> None:
    raise _Interrupt


def _drop_unwritable_output() -> None:
    """Python would try it again as it exits, and fail aloud."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
