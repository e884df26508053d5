"""Tensor bytes, read from one version of a file."""

import numpy as np
from numpy.typing import DTypeLike

from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion, reading
from rlx_studio.ir.types import Array, Dims


def read_array(file: FileVersion, offset: int, dtype: DTypeLike, shape: Dims) -> Array:
    """A copy. A mapping would hold the file open, and would follow whatever is written to it."""
    values = np.empty(shape, dtype)
    with reading(file.path) as stream:
        stream.seek(offset)
        count = stream.readinto(values.reshape(-1).view(np.uint8).data)
    file.require_current()
    if count < values.nbytes:
        raise StudioError(f"{file.path} is truncated: it ends before byte {offset + values.nbytes}")
    return values
