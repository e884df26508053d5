"""Element types, and the static type of a tensor."""

import math
from enum import StrEnum
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from rlx_studio.errors import StudioError

Array = NDArray[Any]
Dims = tuple[int, ...]


class ShapeError(StudioError):
    """Operands that do not fit their op."""


class DType(StrEnum):
    """Graphs compute in F32, I32 and BOOL. F16 and BF16 are formats that a buffer may hold."""

    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    I32 = "i32"
    BOOL = "bool"

    @property
    def computed(self) -> "DType":
        """What a value of this format is once loaded."""
        return DType.F32 if self.itemsize == 2 else self

    @property
    def itemsize(self) -> int:
        return 2 if self in (DType.F16, DType.BF16) else 4

    @property
    def numpy(self) -> np.dtype[Any]:
        """The layout in a buffer, where a boolean takes a whole word."""
        import ml_dtypes

        layouts = {
            "f32": "<f4",
            "f16": "<f2",
            "bf16": ml_dtypes.bfloat16,
            "i32": "<i4",
            "bool": "<u4",
        }
        return cast(np.dtype[Any], np.dtype(cast(Any, layouts[self])))


class Type(NamedTuple):
    shape: Dims
    dtype: DType = DType.F32

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def broadcast(*shapes: Dims) -> Dims:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ShapeError(f"shapes {listed} do not broadcast") from None


def strides(shape: Dims) -> Dims:
    """Row-major strides, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def resized(shape: Dims, axis: int, length: int) -> Dims:
    return (*shape[:axis], length, *shape[axis + 1 :])
