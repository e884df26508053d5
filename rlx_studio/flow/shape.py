"""Shapes of a flow's inputs: element types, and static and dynamic dimensions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from numbers import Integral
from typing import ClassVar, NamedTuple, Self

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

    @property
    def size_bytes(self) -> int:
        return 1 if self is DType.BOOL else int(self.lstrip("bcfiu")) // 8


_COMPUTED_AS = {
    **dict.fromkeys((DType.F32, DType.F16, DType.BF16, DType.F64), ir.DType.F32),
    **dict.fromkeys((DType.I8, DType.I16, DType.I32, DType.I64, DType.U8, DType.U32), ir.DType.I32),
    DType.BOOL: ir.DType.BOOL,
}


_SYMBOLS = ("batch", "seq", "rows", "past", "keys")


@dataclass(frozen=True)
class Dynamic:
    """A length that is bound when the flow is compiled."""

    BATCH: ClassVar["Dynamic"]
    SEQ: ClassVar["Dynamic"]
    ROWS: ClassVar["Dynamic"]
    """`batch * seq`."""
    PAST: ClassVar["Dynamic"]
    KEYS: ClassVar["Dynamic"]
    """`past + seq`: the width of a decode step's mask."""

    symbol: int

    def __post_init__(self) -> None:
        if self.symbol not in range(len(_SYMBOLS)):
            known = ", ".join(f"{symbol} ({name})" for symbol, name in enumerate(_SYMBOLS))
            raise StudioError(f"a dynamic symbol is one of {known}, not {self.symbol!r}")

    def __str__(self) -> str:
        return f"?{self.symbol}"


Dynamic.BATCH, Dynamic.SEQ, Dynamic.ROWS, Dynamic.PAST, Dynamic.KEYS = map(Dynamic, range(5))

Static = int
Dim = Static | Dynamic


class DimValues(NamedTuple):
    """What the dynamic dimensions stand for in one build."""

    batch: int = 1
    seq: int = 1
    past: int = 1

    def length(self, dim: Dim) -> int:
        if not isinstance(dim, Dynamic):
            return dim
        batch, seq, past = self
        return (batch, seq, batch * seq, past, past + seq)[dim.symbol]


@dataclass(frozen=True, init=False)
class Shape:
    """A tensor's lengths and element type, as in `Shape([1, Dynamic.SEQ], DType.I32)`."""

    dims: tuple[Dim, ...]
    dtype: DType

    def __init__(self, dims: Iterable[Dim], dtype: DType | str = DType.F32) -> None:
        dims = tuple(dims)
        if not all(isinstance(x, Dynamic) or (isinstance(x, Integral) and x > 0) for x in dims):
            raise StudioError(f"a shape's lengths must be whole and positive, not {_listed(dims)}")
        if dtype not in list(DType):
            raise unknown("dtype", str(dtype), DType)
        plain = tuple(dim if isinstance(dim, Dynamic) else int(dim) for dim in dims)
        object.__setattr__(self, "dims", plain)
        object.__setattr__(self, "dtype", DType(dtype))

    @classmethod
    def from_dims(cls, dims: Iterable[Dim], dtype: DType | str = DType.F32) -> Self:
        return cls(dims, dtype)

    @classmethod
    def scalar(cls, dtype: DType | str = DType.F32) -> Self:
        return cls((), dtype)

    @classmethod
    def batch_seq(cls, batch: Dim, seq: Dim, hidden: Dim, dtype: DType | str = DType.F32) -> Self:
        return cls((batch, seq, hidden), dtype)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_static(self) -> bool:
        return not any(isinstance(dim, Dynamic) for dim in self.dims)

    @property
    def num_elements(self) -> int | None:
        return math.prod(self.lengths(DimValues())) if self.is_static else None

    @property
    def size_bytes(self) -> int | None:
        return self.num_elements and self.num_elements * self.dtype.size_bytes

    def dim(self, axis: int) -> Dim:
        if not -self.rank <= axis < self.rank:
            raise StudioError(f"shape {self} has no axis {axis}")
        return self.dims[axis]

    def with_dim(self, axis: int, dim: Dim) -> Self:
        self.dim(axis)
        return type(self)((*self.dims[:axis], dim, *self.dims[axis:][1:]), self.dtype)

    def with_dtype(self, dtype: DType | str) -> Self:
        return type(self)(self.dims, dtype)

    def bind(self, lengths: Mapping[Dynamic, int]) -> Self:
        """The shape with these symbols replaced. Any others stay dynamic."""
        dims = (lengths.get(dim, dim) if isinstance(dim, Dynamic) else dim for dim in self.dims)
        return type(self)(dims, self.dtype)

    def lengths(self, binding: DimValues) -> ir.Dims:
        return tuple(map(binding.length, self.dims))

    def __str__(self) -> str:
        return f"{_listed(self.dims)} {self.dtype}"


def graph_type(name: str, shape: Shape, binding: DimValues) -> ir.Type:
    """What a graph holds for an input: floats are computed as f32, and integers as i32."""
    if shape.dtype not in _COMPUTED_AS:
        raise StudioError(f"input {name!r} is {shape.dtype}, which WebGPU cannot compute in")
    lengths = shape.lengths(binding)
    if min(lengths, default=1) < 1:
        raise StudioError(f"input {name!r} would be empty: {shape} is bound to {list(lengths)}")
    return ir.Type(lengths, _COMPUTED_AS[shape.dtype])


def _listed(dims: Iterable[object]) -> str:
    return f"[{', '.join(map(str, dims))}]"
