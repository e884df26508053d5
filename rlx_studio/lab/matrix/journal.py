"""The journal of a matrix: a file for each finished cell, from which a later run resumes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from zlib import crc32

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text, write_whole
from rlx_studio.ir.backend import Adapter
from rlx_studio.lab.matrix.cells import Cell, Gain
from rlx_studio.lab.matrix.plan import Plan
from rlx_studio.lab.plugins import LOADED
from rlx_studio.lab.session import Session
from rlx_studio.runtime.cluster.node import release


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "cells"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StudioError(f"cannot write {folder}: {error.strerror}") from error

    def entry(self, cell: Cell, plan: Plan, session: Session, adapters: Sequence[Adapter]) -> Path:
        """Its name covers all that the result depends on, so no stale one is taken up."""
        question = replace(plan, models={}, shapes=[], adapters=[], profile=None)
        files = sorted((x.path.name, x.stamp and x.stamp[1:3]) for x in session.model.files)
        inputs = {
            x: (y.shape, crc32(y.tobytes())) for x, y in (session.request.inputs or {}).items()
        }
        code = release(), [read_text(file) for plugins in LOADED for file in plugins.files]
        devices = sorted(set(map(repr, adapters)))
        subject = cell, question, files, inputs, session.profile.to_toml_str(), code, devices
        return self._folder / f"{hashlib.sha256(repr(subject).encode()).hexdigest()[:32]}.json"

    def clear(self) -> None:
        for entry in self._folder.glob("*.json"):
            entry.unlink()


def recall(entry: Path) -> Cell | None:
    """A damaged entry costs only the time to measure it again."""
    try:
        record = json.loads(entry.read_bytes())
        return Cell(**record | {"gains": tuple(Gain(*x) for x in record["gains"])})
    except (OSError, ValueError, TypeError, KeyError):
        return None


def record(entry: Path, cell: Cell) -> None:
    write_whole(entry, json.dumps(asdict(cell)))
