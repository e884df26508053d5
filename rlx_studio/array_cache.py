"""A cache on disk, of arrays that take far longer to compute than to read."""

import hashlib
import io
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from rlx_studio.errors import StudioError
from rlx_studio.files import write_whole

FOLDER_VARIABLE = "RLX_STUDIO_ARRAYS"
MAX_BYTES = 4 << 30
"""For each kind."""

_VERSION = version("rlx-studio")


class ArrayCache:
    """Arrays of one `kind` that follow from `recipe`, which must pickle, and one other array.

    Faults only cost time: what cannot be read or written is computed again.
    """

    def __init__(self, kind: str, recipe: object) -> None:
        root = os.getenv(FOLDER_VARIABLE) or user_cache_path("rlx-studio") / "arrays"
        self._folder = Path(root, kind)
        pickler = pickle.Pickler(pickled := io.BytesIO())
        pickler.fast = True  # With no memo, equal values give equal bytes.
        pickler.dump((_VERSION, recipe))
        self._digest = hashlib.sha256(pickled.getvalue())

    def get(self, source: NDArray[Any], compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        (digest := self._digest.copy()).update(np.ascontiguousarray(source).data)
        path = self._folder / f"{digest.hexdigest()}.npz"  # A zip file has a checksum.
        with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), path.open("rb") as file:
            os.utime(path)
            return np.asarray(np.load(file)["values"])
        np.savez(content := io.BytesIO(), values=(values := compute()))
        with suppress(OSError, StudioError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(path, content.getvalue())
            self._drop_least_recent()
        return values

    def _drop_least_recent(self) -> None:
        held, files = 0, [(path.stat(), path) for path in self._folder.glob("*.npz")]
        for status, path in sorted(files, key=lambda each: -each[0].st_mtime_ns):
            if (held := held + status.st_size) > MAX_BYTES:
                path.unlink()
