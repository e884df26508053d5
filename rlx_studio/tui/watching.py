"""Noticing that a file was saved."""

from collections.abc import Callable
from pathlib import Path


class Watch:
    def __init__(self, path: Path, changed: Callable[[], object]) -> None:
        self._path, self._changed = path, changed
        self._seen = self._stamp()

    def look(self) -> None:
        """A file that is missing has not changed yet: some editors save by replacing it."""
        stamp = self._stamp()
        if stamp and stamp != self._seen:
            self._seen = stamp
            self._changed()

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size
