"""The supervisor of one worker: it sends requests, hands out replies, and says why it ended."""

import itertools
import pickle
import signal
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

import psutil

from rlx_studio.errors import DeviceError
from rlx_studio.process.child import ChildProcess, Exit
from rlx_studio.runtime.watchdog import HANG_TIMEOUT_VARIABLE, HangDetector, Signs

Replies = SimpleQueue[Any]
"""Results or an exception, then None."""


class WorkerProcess:
    """Pickles over private pipes. Only its own threads touch those, so that a caller can neither
    block on a stuck worker nor be interrupted halfway through a message."""

    def __init__(self, settings: object) -> None:
        self._detector = HangDetector()
        self._tickets = itertools.count()
        self._waiting: dict[int, Replies] = {}
        self._replies = 0
        self._reported_pid: int | None = None
        self._bookkeeping = threading.RLock()
        self._ended = threading.Event()
        self._cause: DeviceError | None = None
        self._outbox = SimpleQueue[object]()
        self._outbox.put(settings)
        try:
            self._child = ChildProcess("rlx_studio.runtime.worker")
        except OSError as error:
            raise DeviceError(f"cannot start the device's process: {error.strerror}") from error
        for work in (self._send, self._receive, self._watch):
            threading.Thread(target=work, name="worker", daemon=True).start()

    @property
    def pid(self) -> int:
        """The interpreter's, once it has said so. The child may be no more than its launcher."""
        return self._reported_pid or self._child.pid

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    def request(self, work: object) -> Replies:
        message, replies = pickle.dumps(work), Replies()
        with self._bookkeeping:
            if self.ended:
                replies.put(self._cause)
            else:
                self._waiting[ticket := next(self._tickets)] = replies
                self._outbox.put((ticket, message))
        return replies

    def stop(self) -> None:
        self._end(None)
        self._child.kill()

    def _send(self) -> None:
        with suppress(OSError), self._child.stdin as channel:  # `_receive` reports a worker's end.
            while (message := self._outbox.get()) is not None:
                pickle.dump(message, channel)
                channel.flush()

    def _receive(self) -> None:
        try:
            self._listen(self._child.stdout)
            self._end(DeviceError(_exit_reason(self._child.finish())))
        except DeviceError as error:
            self._end(error)
        except Exception as error:
            self._end(DeviceError(f"cannot read the device's answer: {error!r}"))
        self._child.kill()

    def _listen(self, channel: IO[bytes]) -> None:
        with channel, suppress(EOFError, pickle.UnpicklingError):
            self._reported_pid = pickle.load(channel)
            while True:
                ticket, reply = pickle.load(channel)
                if isinstance(reply, DeviceError):  # A fresh process is the surest fresh device.
                    raise reply
                with self._bookkeeping:
                    self._replies += 1
                    if replies := self._waiting.get(ticket):
                        replies.put(reply)
                    if reply is None:
                        self._waiting.pop(ticket, None)

    def _watch(self) -> None:
        with suppress(psutil.Error):
            while not self._ended.wait(self._detector.interval):
                cpu_seconds = sum(psutil.Process(self.pid).cpu_times()[:2])
                signs = Signs(len(self._waiting), self._replies, cpu_seconds)
                if symptom := self._detector.look(signs):
                    advice = f"if it was only slow, raise {HANG_TIMEOUT_VARIABLE}"
                    self._end(DeviceError(f"the device's process hung: it {symptom} ({advice})"))
                    self._child.kill()

    def _end(self, cause: DeviceError | None) -> None:
        """The first cause is the one that everyone is told."""
        with self._bookkeeping:
            if not self.ended:
                self._cause = cause
                self._ended.set()
                self._outbox.put(None)
                while self._waiting:
                    self._waiting.popitem()[1].put(cause)


def _exit_reason(ending: Exit) -> str:
    status, stderr_tail = ending
    how = f"exit status {status}"
    if status < 0:
        how = f"signal {-status}, {signal.strsignal(-status)}"
        if -status == signal.SIGKILL:
            return f"the device's process died ({how}), perhaps for want of memory"
    lines = stderr_tail.partition("stack backtrace:")[0].splitlines()
    said = [x.strip() for x in lines if x.strip() and "RUST_BACKTRACE" not in x]
    return f"the device's process died ({how}) {' '.join(said[-6:])}".strip()
