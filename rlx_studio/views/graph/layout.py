"""Running Graphviz. It holds the GIL while it works, so it gets a process of its own."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, lru_cache
from typing import Literal

from rlx_studio.errors import StudioError
from rlx_studio.process.lifeline import kill_tree

TIME_LIMIT_S = 60

_NEEDS = "On Debian and Ubuntu: apt install libglib2.0-0 libexpat1 libxext6 libxrender1"
"""pygraphviz's Linux wheel leaves these to the system, and a bare server may lack them."""

_turn = threading.Lock()


class _Server:
    """Starting it takes longer than most layouts, so it serves until one fails."""

    def __init__(self) -> None:
        self._started = Future[subprocess.Popen[bytes]]()
        self._last_words = Future[bytes]()
        threading.Thread(target=self._live, name="layout", daemon=True).start()

    @property
    def ended(self) -> bool:
        return self._last_words.done()

    def ask(self, dot: str, format: str) -> str:
        child, asked = self._started.result(), time.monotonic()
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(f"{json.dumps([dot, format, TIME_LIMIT_S])}\n".encode())
                child.stdin.flush()
            answer = child.stdout.readline()
        except BaseException:
            kill_tree(child)  # Its answer would be taken for the next one's.
            self._last_words.result()
            raise
        if answer.endswith(b"\n"):
            return str(json.loads(answer))
        said = self._last_words.result().decode(errors="replace").strip().rpartition("\n")[2]
        if time.monotonic() - asked >= TIME_LIMIT_S:
            raise StudioError(f"Graphviz did not lay out the graph in {TIME_LIMIT_S} s")
        cause = said or f"exit status {child.wait()}"
        remedy = f". {_NEEDS}" * ("cannot open shared object file" in cause)
        raise StudioError(f"Graphviz could not lay out the graph: {cause}{remedy}")

    def _live(self) -> None:
        """The process's lifeline is tied to this thread."""
        command = [
            sys.executable,
            "-P",
            "-m",
            "rlx_studio.views.graph.layout_server",
            str(os.getpid()),
        ]
        pipe = subprocess.PIPE
        try:
            child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            self._last_words.set_result(b"")
            self._started.set_exception(error)
            return
        self._started.set_result(child)
        assert child.stderr
        last_words = child.stderr.read()
        child.wait()
        self._last_words.set_result(last_words)


_server = cache(_Server)


def prepare_layout() -> None:
    """Have Graphviz start in the background, ahead of the first graph."""
    _server()


@lru_cache(maxsize=64)
def lay_out(dot: str, format: Literal["svg", "plain"]) -> str:
    with _turn:
        if _server().ended:
            _server.cache_clear()
        return _server().ask(dot, format)
