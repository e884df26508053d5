"""Putting the terminal right after a death that runs no more of our code: SIGKILL, or an abort."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

_MODES_OFF = 1000, 1003, 1004, 1006, 1015, 1016, 2004, 2048, 1049
"""The mouse, focus reports, bracketed paste, resize reports and the alternate screen."""
_PLAIN_KEYS, _WRAP_AND_CURSOR = "\x1b[<u", "\x1b[0m\x1b[?7h\x1b[?25h"
_RESET = _PLAIN_KEYS + "".join(f"\x1b[?{mode}l" for mode in _MODES_OFF) + _WRAP_AND_CURSOR

_UNLESS_TOLD = 'trap "" INT TERM; read -r _ || printf %s "$0" >&2'


@contextmanager
def reset_if_killed(farewell: str) -> Iterator[None]:
    """A shell waits on a pipe, and writes the reset if that closes without a word."""
    command = ["/bin/sh", "-c", _UNLESS_TOLD, f"{_RESET}{farewell}\r\n"]
    try:
        waiting = subprocess.Popen(command, stdin=subprocess.PIPE)
    except OSError:
        waiting = None
    try:
        yield
    finally:
        if waiting:
            waiting.communicate(b"\n")
