"""Named arrays in `.npz` files."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.files import reading, write_whole
from rlx_studio.ir.types import Array
from rlx_studio.limits import ARRAY_BYTES


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with reading(path) as file:
            if file.peek().startswith(np.lib.format.MAGIC_PREFIX):
                raise StudioError(f"{path} is one array with no name; save it with numpy.savez")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                assert archive.zip
                ARRAY_BYTES.check(sum(x.file_size for x in archive.zip.infolist()), path)
                arrays = dict(archive)
    except StudioError:
        raise
    except Exception as error:  # zipfile, its codecs and NumPy's parser each raise their own kinds.
        raise StudioError(f"cannot read {path}: it is not an intact .npz file ({error})") from error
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
