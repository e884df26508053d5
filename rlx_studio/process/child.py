"""A supervised child process: a Python module, run with pipes, that never outlives its parent."""

import os
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

import psutil

_STDERR_LINES = 40
_EXIT_TIMEOUT_S = 5
"""A wedged driver can hold even a killed process."""


class Exit(NamedTuple):
    status: int
    """Negative for a signal."""
    stderr_tail: str


class ChildProcess:
    """The module's one argument is this process's id, which it must pass to `lifeline.end_with`.

    It has its own process group, which keeps Ctrl-C from it. Raises `OSError` if it cannot start.
    """

    def __init__(self, module: str) -> None:
        self._stderr_tail = deque[bytes](maxlen=_STDERR_LINES)
        started = Future[subprocess.Popen[bytes]]()
        self._keeper = threading.Thread(target=self._keep, args=[module, started], daemon=True)
        self._keeper.start()
        self._process = process = started.result()
        assert process.stdin and process.stdout
        self.stdin, self.stdout, self.pid = process.stdin, process.stdout, process.pid

    @property
    def ended(self) -> bool:
        return not self._keeper.is_alive()

    def kill(self) -> None:
        """Its descendants too: in a Windows venv, `python.exe` only launches the interpreter."""
        with suppress(psutil.Error):
            running = self._process.poll() is None
            for descendant in psutil.Process(self.pid).children(True) if running else ():
                with suppress(psutil.Error):
                    descendant.kill()
        self._process.kill()
        self._keeper.join(_EXIT_TIMEOUT_S)

    def finish(self) -> Exit:
        """How it ended, once its output has closed. If it lingers, it is killed."""
        self._keeper.join(_EXIT_TIMEOUT_S)
        self.kill()
        said = b"".join(self._stderr_tail.copy()).decode(errors="replace")
        return Exit(self._process.wait(), said)

    def _keep(self, module: str, started: Future[subprocess.Popen[bytes]]) -> None:
        """Linux ends the child with the thread that started it, so this one lives as long."""
        command, pipe = [sys.executable, "-P", "-m", module, str(os.getpid())], subprocess.PIPE
        try:
            child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0)
        except OSError as error:
            started.set_exception(error)
            return
        started.set_result(child)
        assert child.stderr
        with child.stderr:
            self._stderr_tail.extend(child.stderr)
        child.wait()
