"""The cache of the unquantised model's logits, with a file for each window of tokens."""

import hashlib
import io
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from rlx_studio.errors import StudioError
from rlx_studio.files import write_whole
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.types import Array

FOLDER_VARIABLE = "RLX_STUDIO_LOGITS"
MAX_BYTES = 4 << 30


class LogitCache:
    """Faults only cost time: what cannot be read or written is computed again."""

    def __init__(self, graph: Graph) -> None:
        self._folder = Path(os.getenv(FOLDER_VARIABLE) or user_cache_path("rlx-studio") / "logits")
        # A weight's recipe holds the version of its file, so this changes with the checkpoint.
        pickler = pickle.Pickler(recipe := io.BytesIO())
        pickler.fast = True  # With no memo, equal values give equal bytes.
        pickler.dump((version("rlx-studio"), graph.nodes))
        self._model = hashlib.sha256(recipe.getvalue()).digest()

    def get(self, tokens: Array, compute: Callable[[], Array]) -> Array:
        path = self._folder / f"{hashlib.sha256(self._model + tokens.tobytes()).hexdigest()}.logits"
        with suppress(OSError, ValueError, EOFError):
            os.utime(path)
            return np.asarray(np.load(path, mmap_mode="r"))
        np.save(content := io.BytesIO(), logits := compute())
        with suppress(OSError, StudioError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(path, content.getvalue())
            self._drop_least_recent()
        return logits

    def _drop_least_recent(self) -> None:
        held = 0
        for path in sorted(self._folder.glob("*.logits"), key=os.path.getmtime, reverse=True):
            if (held := held + path.stat().st_size) > MAX_BYTES:
                path.unlink()
