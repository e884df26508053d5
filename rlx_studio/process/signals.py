"""Signals that end the process: Ctrl-C, `kill`, or a terminal that has closed."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

GRACE_S = 10

_ENDINGS = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]


@contextmanager
def endings(wind_down: Callable[[], None] = lambda: None) -> Iterator[list[int]]:
    """The signals that have come. The process has `GRACE_S` from the first to end tidily."""
    received = list[int]()

    def receive(number: int, _: object) -> None:
        received.append(number)
        exit_after(GRACE_S, status_of(number))
        wind_down()

    heeded = [x for x in _ENDINGS if signal.getsignal(x) not in (signal.SIG_IGN, None)]
    previous = {number: signal.signal(number, receive) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def status_of(number: int) -> int:
    return 128 + number


def exit_after(seconds: float, status: int) -> None:
    timer = threading.Timer(seconds, os._exit, [status])
    timer.daemon = True
    timer.start()
