"""Element types, storage formats, and the static types of values and buffers."""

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
    """An element type: what graphs and kernels compute in."""

    F32 = "f32"
    I32 = "i32"
    BOOL = "bool"

    @property
    def numpy(self) -> np.dtype[Any]:
        return Format(self).numpy


class Format(StrEnum):
    """A storage format: how a buffer holds its elements. Each element type has a plain one of its
    own name. Those that start with Q are GGUF's block formats, which only a weight can have."""

    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    I32 = "i32"
    BOOL = "bool"
    Q8_0 = "q8_0"
    Q4_0 = "q4_0"
    Q4_1 = "q4_1"
    Q5_0 = "q5_0"
    Q5_1 = "q5_1"
    Q4_K = "q4_k"
    Q5_K = "q5_k"
    Q6_K = "q6_k"

    @property
    def computed(self) -> DType:
        """The element type of a value that is loaded from this format."""
        return DType.F32 if self in _PACKED else DType(self)

    @property
    def block(self) -> BlockSize:
        return _PACKED.get(self, BlockSize(1, 4))

    @property
    def numpy(self) -> np.dtype[Any]:
        """One element in a buffer, where a boolean takes a whole word."""
        if self.block.values > 1:
            raise ValueError(f"{self} is a block format, which NumPy has no type for")
        layout: Any = _LAYOUTS.get(self) or import_module("ml_dtypes").bfloat16  # slow to import
        return cast(np.dtype[Any], np.dtype(layout))


_LAYOUTS = {Format.F32: "<f4", Format.F16: "<f2", Format.I32: "<i4", Format.BOOL: "<u4"}

_PACKED = {
    Format.F16: BlockSize(1, 2),
    Format.BF16: BlockSize(1, 2),
    Format.Q8_0: BlockSize(32, 34),
    Format.Q4_0: BlockSize(32, 18),
    Format.Q4_1: BlockSize(32, 20),
    Format.Q5_0: BlockSize(32, 22),
    Format.Q5_1: BlockSize(32, 24),
    Format.Q4_K: BlockSize(256, 144),
    Format.Q5_K: BlockSize(256, 176),
    Format.Q6_K: BlockSize(256, 210),
}


class Type(NamedTuple):
    """The type of a value in a graph."""

    shape: Dims
    dtype: DType = DType.F32

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored(self) -> "BufferType":
        """A buffer that holds it in the plain format."""
        return BufferType(self.shape, Format(self.dtype))

    @property
    def nbytes(self) -> int:
        return self.stored.nbytes

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class BufferType(NamedTuple):
    """The type of a tensor in memory."""

    shape: Dims
    format: Format = Format.F32

    @property
    def dtype(self) -> Format:
        """The name under which backends that were written for the first release read `format`."""
        return self.format

    @property
    def loaded(self) -> Type:
        return Type(self.shape, self.format.computed)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        block = self.format.block
        return self.size // block.values * block.nbytes

    def __str__(self) -> str:
        return f"{self.format}[{','.join(map(str, self.shape))}]"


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
