"""Named arrays in `.npz` files."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.files import write_whole
from rlx_studio.ir.types import Array


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except OSError as error:
        raise StudioError(f"cannot read {path}: {error.strerror or error}") from error
    except zipfile.BadZipFile as error:
        raise StudioError(f"cannot read {path}: it is not an intact .npz file") from error
    except (ValueError, EOFError, zlib.error) as error:
        raise StudioError(f"cannot read {path}: {error}") from error
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise StudioError(f"cannot read {path}: {name!r} is not an array of numbers")
    return arrays


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Not `np.savez`, which would take an array named `file` for its own argument."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    write_whole(path, content.getvalue())
