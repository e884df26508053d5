"""Progress display and Ctrl-C handling for a study that runs in a terminal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from rlx_studio.cli.output import note
from rlx_studio.lab.studies.study import Study
from rlx_studio.sanitise import plain

T = TypeVar("T")


def follow(study: Study[T], *, keeps_part: bool = False) -> T:
    """If it `keeps_part`, the first Ctrl-C ends it with what it has, and a second one at once."""
    console = Console(stderr=True)
    columns = BarColumn(24), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with bar, _stopped_by_interrupt(study, keeps_part):
        task = bar.add_task("", total=1)
        for fraction, message, _ in study:
            bar.update(task, completed=min(fraction, 0.99), description=plain(message))
    return study.result()


@contextmanager
def _stopped_by_interrupt(study: Study[Any], wanted: bool) -> Iterator[None]:
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, previous)
        study.stop()
        note("Finishing with what has been found. Ctrl-C again abandons it.")

    previous = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
