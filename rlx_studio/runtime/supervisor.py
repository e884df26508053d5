"""One worker's life, as its parent sees it: starting it, talking to it, and saying why it ended."""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

import psutil

from rlx_studio.errors import DeviceError
from rlx_studio.process.lifeline import kill_tree
from rlx_studio.runtime.watchdog import PATIENCE_VARIABLE, HangDetector, Signs
from rlx_studio.runtime.wire import pickled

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
        self._last_words = deque[bytes](maxlen=40)
        self._outbox = SimpleQueue[object]()
        self._outbox.put(settings)
        started = SimpleQueue[subprocess.Popen[bytes] | OSError]()
        _in_background(self._live, started)
        if isinstance(child := started.get(), OSError):
            raise DeviceError(f"cannot start the device's process: {child.strerror}") from child
        self._child = child
        _in_background(self._watch)

    @property
    def pid(self) -> int:
        """The interpreter's, once it has said so. The child may be no more than its launcher."""
        return self._reported_pid or self._child.pid

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    def request(self, work: object) -> Replies:
        message, replies = pickled(work), Replies()
        with self._bookkeeping:
            if self.ended:
                replies.put(self._cause)
            else:
                self._waiting[ticket := next(self._tickets)] = replies
                self._outbox.put((ticket, message))
        return replies

    def stop(self) -> None:
        self._end(None)
        kill_tree(self._child)
        with suppress(subprocess.TimeoutExpired):  # A wedged driver can hold even a killed process.
            self._child.wait(5)

    def _live(self, started: SimpleQueue[subprocess.Popen[bytes] | OSError]) -> None:
        """The worker's lifeline is tied to this thread. Its own group keeps Ctrl-C from it."""
        command = [sys.executable, "-P", "-m", "rlx_studio.runtime.worker", str(os.getpid())]
        pipe = subprocess.PIPE
        try:
            child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0)
        except OSError as error:
            started.put(error)
            return
        started.put(child)
        _in_background(self._send, child.stdin)
        log = _in_background(self._keep_last_words, child.stderr)
        assert child.stdout
        try:
            self._listen(child.stdout)
            child.wait(5)
        except DeviceError as error:
            self._end(error)
        except Exception as error:
            self._end(DeviceError(f"cannot read the device's answer: {error!r}"))
        kill_tree(child)
        status = child.wait()
        log.join(1)
        self._end(DeviceError(_obituary(status, b"".join(self._last_words.copy()))))

    def _send(self, channel: IO[bytes]) -> None:
        with suppress(OSError), channel:  # The listener reports a worker that has gone.
            while (message := self._outbox.get()) is not None:
                pickle.dump(message, channel)
                channel.flush()

    def _keep_last_words(self, channel: IO[bytes]) -> None:
        with channel:
            self._last_words.extend(channel)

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
                    advice = f"if it was only slow, raise {PATIENCE_VARIABLE}"
                    self._end(DeviceError(f"the device's process hung: it {symptom} ({advice})"))
                    kill_tree(self._child)

    def _end(self, cause: DeviceError | None) -> None:
        """The first cause is the one that everyone is told."""
        with self._bookkeeping:
            if not self.ended:
                self._cause = cause
                self._ended.set()
                self._outbox.put(None)
                while self._waiting:
                    self._waiting.popitem()[1].put(cause)


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="worker", daemon=True)
    thread.start()
    return thread


def _obituary(status: int, log: bytes) -> str:
    how = f"exit status {status}"
    if status < 0:
        how = f"signal {-status}, {signal.strsignal(-status)}"
        if -status == signal.SIGKILL:
            return f"the device's process died ({how}), perhaps for want of memory"
    lines = log.decode(errors="replace").partition("stack backtrace:")[0].splitlines()
    said = [x.strip() for x in lines if x.strip() and "RUST_BACKTRACE" not in x]
    return f"the device's process died ({how}) {' '.join(said[-6:])}".strip()
