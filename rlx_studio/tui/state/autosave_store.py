"""Unexported profiles, kept on disk so that they outlive a crash.

Each instance holds the lock of its own draft, so one that can be locked is an orphan.
"""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from platformdirs import user_state_path

from rlx_studio.errors import StudioError
from rlx_studio.profile.compile_profile import CompileProfile

if TYPE_CHECKING:
    from filelock import BaseFileLock

FOLDER_VARIABLE = "RLX_STUDIO_DRAFTS"
_SUFFIX = ".rlx.toml"


class Draft:
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _lock(self) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(f"{self.path}.lock", blocking=False, thread_local=False)

    @classmethod
    def new(cls, model: str) -> Self:
        return cls(_folder() / f"{_key(model)}-{uuid.uuid4().hex[:8]}{_SUFFIX}")

    @classmethod
    def orphans(cls, model: str) -> Iterator[Self]:
        """The newest first. Each is the caller's until it is released or discarded."""
        dated = []
        for path in _folder().glob(f"{_key(model)}-*{_SUFFIX}"):
            with suppress(OSError):
                dated.append((path.stat().st_mtime, path))
        for draft in (cls(path) for _, path in sorted(dated, reverse=True)):
            with suppress(OSError):
                draft._lock.acquire()
            if draft._lock.is_locked and draft.path.exists():
                yield draft

    @property
    def saved_at(self) -> datetime:
        return datetime.fromtimestamp(self.path.stat().st_mtime)

    def read(self) -> CompileProfile:
        return CompileProfile.from_toml_path(self.path)

    def write(self, profile: CompileProfile) -> None:
        try:
            if not self._lock.is_locked:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._lock.acquire()
        except OSError as error:
            raise StudioError(f"cannot write {self.path}: {error.strerror}") from error
        profile.save(self.path)

    def release(self) -> None:
        self._lock.release()

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink(missing_ok=True)
            self.release()
            Path(self._lock.lock_file).unlink()


def _folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_state_path("rlx-studio") / "drafts")


def _key(model: str) -> str:
    """A file is the same model from whichever folder it is named."""
    path = Path(model).expanduser()
    is_file = path.exists() or ".py:" in model
    return hashlib.sha256(os.fsencode(path.resolve() if is_file else model)).hexdigest()[:16]
