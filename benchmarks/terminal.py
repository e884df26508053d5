"""Studio in a process of its own, on a pseudo-terminal, as a user has it."""

import json
import os
import pty
import select
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any, Self

import psutil

from rlx_studio.cli.commands.tui import FRAME_RATE
from rlx_studio.process.environment import unless_set
from rlx_studio.tui.state import autosave_store

ROWS, COLUMNS = 45, 160
TIMEOUT_S = 30

_KEYS = {"up": "\x1b[A", "down": "\x1b[B", "enter": "\r", "escape": "\x1b[27u", "space": " "}
"""Escape is as a terminal with the kitty keyboard protocol sends it."""

Frame = dict[str, Any]


class Terminal:
    """If `probed`, the process runs under `benchmarks.probe`, and `frames` fills as it draws."""

    def __init__(self, *arguments: str, probed: bool = True) -> None:
        self.output = bytearray()
        self.frames: list[Frame] = [{}]
        self._partial_report = b""
        self._keyboard, screen = pty.openpty()
        termios.tcsetwinsize(screen, (ROWS, COLUMNS))
        self._reports, reporting = os.pipe()
        module = ["benchmarks.probe", str(reporting)] if probed else ["rlx_studio"]
        settings = {"TERM": "xterm-256color", "LINES": str(ROWS), "COLUMNS": str(COLUMNS)}
        if probed:  # The probe imports Textual before the command can set this.
            settings |= unless_set(*FRAME_RATE)
        self._drafts = TemporaryDirectory()  # It is killed, and must leave no edits to recover.
        self.started = time.monotonic()
        self._process = psutil.Popen(
            [sys.executable, "-m", *module, *arguments],
            stdin=screen,
            stdout=screen,
            stderr=screen,
            pass_fds=[reporting],
            env=os.environ | settings | {autosave_store.FOLDER_VARIABLE: self._drafts.name},
        )
        os.close(screen)
        os.close(reporting)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in [self._process, *self._process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._process.wait()
        os.close(self._keyboard)
        os.close(self._reports)
        self._drafts.cleanup()

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def press(self, key: str) -> float:
        """A key by name, or text to type. Returns when that was, on the frames' clock."""
        self.watch(0)
        now = time.monotonic()
        os.write(self._keyboard, _KEYS.get(key, key).encode())
        return now

    def answer(self, key: str) -> float:
        """Press a key; the seconds until the widget with the focus is drawn as the key left it."""
        pressed, before = self.press(key), self.frame

        def answered(frame: Frame) -> bool:
            """Work in the background can move a cursor too, but handles no key."""
            return all(frame.get(fact) != before.get(fact) for fact in ("handled", "focus"))

        return self.first_frame(answered, pressed) - pressed

    def first_frame(self, wanted: Callable[[Frame], object], since: float = 0) -> float:
        """The time of the first such frame."""

        def found() -> float:
            recent = (frame for frame in self.frames[1:] if frame["time"] > since)
            return next((frame["time"] for frame in recent if wanted(frame)), 0)

        self.wait_for(found)
        return found()

    def wait_for(self, done: Callable[[], object]) -> None:
        if not self.watch(TIMEOUT_S, done):
            raise SystemExit(f"Studio did not respond in {TIMEOUT_S} s; last frame: {self.frame}")

    def watch(self, seconds: float, done: Callable[[], object] = lambda: False) -> bool:
        """Take in what the process writes for this long, or until `done`."""
        deadline = time.monotonic() + seconds
        while not done():
            left = max(0, deadline - time.monotonic())
            ready, _, _ = select.select([self._keyboard, self._reports], [], [], left)
            for descriptor in ready:
                self._read(descriptor)
            if not left:
                return bool(done())
        return True

    def _read(self, descriptor: int) -> None:
        data = b""
        with suppress(OSError):
            data = os.read(descriptor, 1 << 16)
        if not data:
            raise SystemExit(f"Studio ended:\n{self.output[-2000:].decode(errors='replace')}")
        if descriptor == self._keyboard:
            self.output += data
        else:
            *lines, self._partial_report = (self._partial_report + data).split(b"\n")
            self.frames += map(json.loads, lines)
            if failure := self.frame.get("failure"):
                raise SystemExit(f"Studio reports: {failure}")
