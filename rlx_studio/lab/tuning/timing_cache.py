"""The timing cache: a search's measurements, kept on disk so that the next need not repeat them."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from rlx_studio.ir.backend import Adapter

FOLDER_VARIABLE = "RLX_STUDIO_MEASUREMENTS"


class TimingCache:
    """A file for each adapter, with a line for each entry, which any instance may append.

    It is a cache, so faults only cost time: a line that fails its checksum is measured again.
    """

    def __init__(self, adapter: Adapter) -> None:
        folder = os.environ.get(FOLDER_VARIABLE) or user_cache_path("rlx-studio") / "measurements"
        self._path = Path(folder, f"{_digest(adapter)}.jsonl")
        self._entries: dict[str, list[float]] = {}
        with suppress(OSError):
            for line in self._path.read_text("ascii", "replace").splitlines():
                checksum, _, entry = line.partition(" ")
                if checksum == _digest(entry):
                    key, numbers = json.loads(entry)
                    self._entries[key] = numbers

    def recall(self, subject: object) -> list[float] | None:
        return self._entries.get(_digest(subject))

    def record(self, subject: object, numbers: Sequence[float]) -> None:
        key = _digest(subject)
        self._entries[key] = list(numbers)
        entry = json.dumps([key, self._entries[key]])
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(f"\n{_digest(entry)} {entry}")


def _digest(subject: object) -> str:
    return hashlib.sha256(repr(subject).encode()).hexdigest()[:32]
