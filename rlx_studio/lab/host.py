"""Where jobs run: in this process, or in a worker whose death does not take the caller with it.

In both, the newest request wins: a job is dropped at its next yield once another is waiting.
"""

import itertools
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, Protocol, TypeVar

from rlx_studio.errors import StudioError
from rlx_studio.lab.bench import Bench

T = TypeVar("T")
Job = Callable[..., Iterator[T | None]]


class Host(Protocol):
    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        """What `job(bench, *arguments)` yields, other than None."""

    def begin(self, job: Job[T]) -> None:
        """Start a job whose result nobody waits for, if it can run in the background."""

    def close(self) -> None: ...


class InProcess:
    def __init__(self, backend: str, adapter: str | None) -> None:
        self._bench = Bench(backend, adapter)
        self._turn = threading.Lock()
        self._newest = object()

    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        ticket = self._newest = object()
        steps = job(self._bench, *arguments)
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

    def close(self) -> None:
        self._newest = object()


class Worker:
    """Starts its process on first use, and another if that one has died."""

    def __init__(self, backend: str, adapter: str | None) -> None:
        self._settings = backend, adapter
        self._starting = threading.Lock()
        self._process: _Process | None = None

    def stream(self, job: Job[T], *arguments: object) -> Iterator[T]:
        replies = self._request(job, arguments)
        while (reply := replies.get()) is not None:
            if isinstance(reply, Exception):
                raise reply
            yield reply

    def begin(self, job: Job[T]) -> None:
        self._request(job, ())

    def close(self) -> None:
        if self._process:
            self._process.stop()

    def _request(self, job: Job[T], arguments: tuple[object, ...]) -> SimpleQueue[Any]:
        with self._starting:
            if self._process is None or self._process.ended:
                self._process = _Process(self._settings)
                weakref.finalize(self, self._process.stop)
            return self._process.request(job, arguments)


class _Process:
    """Pickles over private pipes. A reply is a result, an exception, or None for the end."""

    def __init__(self, settings: tuple[str, str | None]) -> None:
        self.ended = False
        self._stopped = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        command = [sys.executable, "-P", "-m", "rlx_studio.lab.worker"]
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log)
        self._tickets = itertools.count()
        self._waiting: dict[int, SimpleQueue[Any]] = {}
        self._bookkeeping = threading.Lock()
        self._send(settings)
        threading.Thread(target=self._listen, args=[self._child.stdout], daemon=True).start()

    def request(self, job: Job[T], arguments: tuple[object, ...]) -> SimpleQueue[Any]:
        ticket, replies = next(self._tickets), SimpleQueue[Any]()
        with self._bookkeeping:
            self._waiting[ticket] = replies
            if self.ended:
                replies.put(self._cause_of_death())
        self._send((ticket, pickle.dumps((job, arguments))))
        return replies

    def stop(self) -> None:
        self._stopped = True
        self._child.kill()
        self._child.wait()

    def _send(self, message: object) -> None:
        assert self._child.stdin
        with suppress(OSError):  # The listener reports a worker that has gone.
            pickle.dump(message, self._child.stdin)
            self._child.stdin.flush()

    def _listen(self, channel: IO[bytes]) -> None:
        with channel, suppress(EOFError, pickle.UnpicklingError):
            while True:
                ticket, reply = pickle.load(channel)
                (self._waiting.pop(ticket) if reply is None else self._waiting[ticket]).put(reply)
        self._child.wait()
        with self._bookkeeping:
            self.ended = True
            for replies in self._waiting.values():
                replies.put(self._cause_of_death())

    def _cause_of_death(self) -> StudioError | None:
        if self._stopped:
            return None
        code = self._child.returncode
        how = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        self._log.seek(0)
        lines = [line.strip() for line in self._log.read().decode(errors="replace").splitlines()]
        last_words = " ".join(filter(None, lines[-6:]))
        return StudioError(f"the device's process died ({how}) {last_words}".strip())
