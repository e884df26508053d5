"""Graph layout by Graphviz. That holds the GIL while it works, so it has a process of its own."""

import json
import threading
import time
from contextlib import suppress
from functools import cache, lru_cache
from typing import Literal

from rlx_studio.errors import StudioError
from rlx_studio.process.child import ChildProcess

TIME_LIMIT_S = 60

_NEEDS = "On Debian and Ubuntu: apt install libglib2.0-0 libexpat1 libxext6 libxrender1"
"""pygraphviz's Linux wheel leaves these to the system, and a bare server may lack them."""

_turn = threading.Lock()


@cache
def _server() -> ChildProcess:
    """Starting it takes longer than most layouts, so it serves until one fails."""
    try:
        return ChildProcess("rlx_studio.views.graph.layout_server")
    except OSError as error:
        raise StudioError(f"cannot start Graphviz's process: {error.strerror}") from error


def prepare_layout() -> None:
    """Have Graphviz start in the background, ahead of the first graph, which reports a failure."""
    with suppress(StudioError):
        _server()


@lru_cache(maxsize=64)
def lay_out(dot: str, format: Literal["svg", "plain"]) -> str:
    with _turn:
        if _server().ended:
            _server.cache_clear()
        return _ask(_server(), dot, format)


def _ask(server: ChildProcess, dot: str, format: str) -> str:
    asked = time.monotonic()
    try:
        with suppress(BrokenPipeError):
            server.stdin.write(f"{json.dumps([dot, format, TIME_LIMIT_S])}\n".encode())
            server.stdin.flush()
        answer = server.stdout.readline()
    except BaseException:
        server.kill()  # Its answer would be taken for the next one's.
        raise
    if answer.endswith(b"\n"):
        return str(json.loads(answer))
    status, stderr_tail = server.finish()
    if time.monotonic() - asked >= TIME_LIMIT_S:
        raise StudioError(f"Graphviz did not lay out the graph in {TIME_LIMIT_S} s")
    cause = stderr_tail.strip().rpartition("\n")[2] or f"exit status {status}"
    remedy = f". {_NEEDS}" if "cannot open shared object file" in cause else ""
    raise StudioError(f"Graphviz could not lay out the graph: {cause}{remedy}")
