"""Element types, and the static type of a tensor."""

import math
from enum import StrEnum
from importlib import import_module
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from rlx_studio.errors import StudioError

Array = NDArray[Any]
Dims = tuple[int, ...]


class ShapeError(StudioError):
    """Operands that do not fit their op."""


class BlockSize(NamedTuple):
    """The smallest run of values that a format stores by itself."""

    values: int
    nbytes: int


class DType(StrEnum):
    """Graphs compute in F32, I32 and BOOL. The rest are formats that a buffer may hold F32 in.

    Those that start with Q are GGUF's block formats, which only a weight can have.
    """

    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    I32 = "i32"
    BOOL = "bool"
    Q8_0 = "q8_0"
    Q4_0 = "q4_0"
    Q4_K = "q4_k"
    Q5_K = "q5_k"
    Q6_K = "q6_k"

    @property
    def computed(self) -> "DType":
        """What a value of this format is once loaded."""
        return DType.F32 if self in _PACKED else self

    @property
    def block(self) -> BlockSize:
        return _PACKED.get(self, BlockSize(1, 4))

    @property
    def numpy(self) -> np.dtype[Any]:
        """The layout in a buffer, where a boolean takes a whole word. Blocks have none."""
        layout: Any = _LAYOUTS.get(self) or import_module("ml_dtypes").bfloat16  # slow to import
        return cast(np.dtype[Any], np.dtype(layout))


_LAYOUTS = {DType.F32: "<f4", DType.F16: "<f2", DType.I32: "<i4", DType.BOOL: "<u4"}

_PACKED = {
    DType.F16: BlockSize(1, 2),
    DType.BF16: BlockSize(1, 2),
    DType.Q8_0: BlockSize(32, 34),
    DType.Q4_0: BlockSize(32, 18),
    DType.Q4_K: BlockSize(256, 144),
    DType.Q5_K: BlockSize(256, 176),
    DType.Q6_K: BlockSize(256, 210),
}


class Type(NamedTuple):
    shape: Dims
    dtype: DType = DType.F32

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        block = self.dtype.block
        return self.size // block.values * block.nbytes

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
