"""Hosts, where jobs run: this process, or a worker whose death does not take the caller with it.

In both, the newest request wins: a job is dropped at its next yield once another is waiting.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from rlx_studio.runtime.jobs import idle
from rlx_studio.runtime.supervisor import Replies, WorkerProcess
from rlx_studio.runtime.worker_state import WorkerState

T = TypeVar("T")
Job = Callable[..., Iterator[T | None]]


class Pickled(bytes):
    """A part of a job's arguments that is opened only if it is needed. It may name weights."""


class Host(Protocol):
    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        """What `job(state, *arguments)` yields, other than None."""

    def begin(self, job: Job[T]) -> None:
        """Start a job whose result nobody waits for, if it can run in the background."""

    def interrupt(self) -> None:
        """Drop the running job at its next yield."""

    def abort(self) -> None:
        """End the running job even if it never yields, where that can be done."""

    def close(self) -> None: ...


class InProcess:
    def __init__(self, backend: str, adapter: str | None) -> None:
        self._state = WorkerState(backend, adapter)
        self._turn = threading.Lock()
        self._newest = object()

    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        ticket = self._newest = object()
        steps = self._state.work(job, *arguments)
        while True:
            with self._turn:
                try:
                    item = next(steps)
                except StopIteration:
                    return
            if item is not None:
                yield item
            if self._newest is not ticket:
                return

    def begin(self, job: Job[T]) -> None:
        pass

    def interrupt(self) -> None:
        self._newest = object()

    def close(self) -> None:
        self.interrupt()

    abort = close


class Worker:
    """Starts its process on first use, and another if that one has died."""

    def __init__(self, backend: str, adapter: str | None, niceness: int = 0) -> None:
        self._settings = backend, adapter, niceness
        self._starting = threading.Lock()
        self._process: WorkerProcess | None = None

    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        replies = self.request(job, arguments)
        while (reply := replies.get()) is not None:
            if isinstance(reply, Exception):
                raise reply
            yield reply

    def begin(self, job: Job[T]) -> None:
        self.request(job, ())

    def interrupt(self) -> None:
        if self._process:
            self._process.request((idle, ()))

    def close(self) -> None:
        if self._process:
            self._process.stop()

    abort = close

    def request(self, job: Job[T], arguments: tuple[object, ...]) -> Replies:
        with self._starting:
            if self._process is None or self._process.ended:
                self._process = WorkerProcess(self._settings)
                weakref.finalize(self, self._process.stop)
            return self._process.request((job, arguments))
