"""How a flow declares its inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral

from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir import types as ir


class DType(StrEnum):
    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"
    F64 = "f64"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U8 = "u8"
    U32 = "u32"
    BOOL = "bool"
    C64 = "c64"


_COMPUTED_AS = {
    **dict.fromkeys((DType.F32, DType.F16, DType.BF16, DType.F64), ir.DType.F32),
    **dict.fromkeys((DType.I8, DType.I16, DType.I32, DType.I64, DType.U8, DType.U32), ir.DType.I32),
    DType.BOOL: ir.DType.BOOL,
}


@dataclass(frozen=True, init=False)
class Shape:
    """A tensor's lengths and element type, as in `Shape([1, 128], DType.I32)`."""

    dims: tuple[int, ...]
    dtype: DType

    def __init__(self, dims: Iterable[int], dtype: DType | str = DType.F32) -> None:
        dims = tuple(dims)
        if not all(isinstance(length, Integral) and length > 0 for length in dims):
            raise StudioError(f"a shape's lengths must be whole and positive, not {list(dims)}")
        if dtype not in list(DType):
            raise unknown("dtype", str(dtype), DType)
        object.__setattr__(self, "dims", tuple(map(int, dims)))
        object.__setattr__(self, "dtype", DType(dtype))

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def num_elements(self) -> int:
        return math.prod(self.dims)

    def __str__(self) -> str:
        return f"{list(self.dims)} {self.dtype}"


def graph_type(name: str, shape: Shape) -> ir.Type:
    """What a graph holds for an input: floats are computed as f32, and integers as i32."""
    if shape.dtype not in _COMPUTED_AS:
        raise StudioError(f"input {name!r} is {shape.dtype}, which WebGPU cannot compute in")
    return ir.Type(shape.dims, _COMPUTED_AS[shape.dtype])
