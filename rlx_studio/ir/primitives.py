"""Primitive ops and views, from which all other ops are built. Each is defined in NumPy."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlx_studio.errors import unknown
from rlx_studio.ir.functions import FUNCTIONS
from rlx_studio.ir.graph import Op
from rlx_studio.ir.types import Array, Dims, DType, ShapeError, Type, broadcast, resized

ReduceKind = Literal["sum", "mean", "max"]


def _within(ids: Array, count: int) -> Array:
    """A kernel cannot raise, so an id or a position out of range stands for the nearest one."""
    return np.asarray(np.clip(ids, 0, count - 1))


@dataclass(frozen=True)
class Primitive(Op):
    @abstractmethod
    def evaluate(self, *operands: Array) -> Array: ...

    def require(self, holds: bool, operands: tuple[Type, ...], needs: str) -> None:
        if not holds:
            raise ShapeError(f"{self.label} needs {needs}, but got {', '.join(map(str, operands))}")


@dataclass(frozen=True)
class Pointwise(Primitive):
    """One of `FUNCTIONS`, over operands that broadcast as in NumPy."""

    function: str

    @property
    def label(self) -> str:
        return self.function

    def infer(self, *operands: Type) -> Type:
        if self.function not in FUNCTIONS:
            raise unknown("function", self.function, FUNCTIONS)
        function = FUNCTIONS[self.function]
        self.require(len(operands) == function.arity, operands, f"{function.arity} operand(s)")
        dtypes = [operand.dtype for operand in operands]
        if self.function == "where":
            self.require(dtypes.pop(0) is DType.BOOL, operands, "a bool condition")
        alike = len(set(dtypes)) == 1 and dtypes[0] in function.takes
        self.require(alike, operands, f"operands of one type ({' or '.join(function.takes)})")
        shape = broadcast(*(operand.shape for operand in operands))
        return Type(shape, function.gives or dtypes[0])

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(FUNCTIONS[self.function].evaluate(*operands))


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduces the last axis to length 1. A sum of integers wraps, and they have no mean."""

    kind: ReduceKind

    @property
    def label(self) -> str:
        return f"row_{self.kind}"

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        takes = (DType.F32,) if self.kind == "mean" else (DType.F32, DType.I32)
        self.require(bool(x.shape) and x.dtype in takes, operands, f"rows of {' or '.join(takes)}")
        return Type((*x.shape[:-1], 1), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(getattr(operands[0], self.kind)(axis=-1, keepdims=True))


@dataclass(frozen=True)
class MatMul(Primitive):
    """`[..., M, K]` by `[..., N, K]` gives `[..., M, N]`, so weights are `[out, in]`."""

    @property
    def label(self) -> str:
        return "matmul"

    def infer(self, *operands: Type) -> Type:
        a, b = operands
        fits = min(len(a.shape), len(b.shape)) >= 2 and a.shape[-1] == b.shape[-1]
        self.require(fits and a.dtype is b.dtype is DType.F32, operands, "f32 [M,K] and [N,K]")
        return Type((*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-2]))

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0] @ operands[1].swapaxes(-1, -2))


@dataclass(frozen=True)
class ExpertMatMul(Primitive):
    """Each token by the matrices of its chosen experts alone.

    x `[T, slots, K]`, weights `[experts, N, K]` and ids `[T, slots]` give `[T, slots, N]`.
    Either x or the ids may have one slot, which then serves them all.
    """

    @property
    def label(self) -> str:
        return "expert_matmul"

    def infer(self, *operands: Type) -> Type:
        x, weights, ids = operands
        fits = len(x.shape) == len(weights.shape) == 3 and x.shape[2] == weights.shape[2]
        fits = fits and len(ids.shape) == 2 and ids.dtype is DType.I32
        fits = fits and x.shape[0] in (1, ids.shape[0])
        self.require(fits, operands, "[T,slots,K], [experts,N,K] and i32 [T,slots]")
        return Type((*broadcast(x.shape[:2], ids.shape), weights.shape[1]))

    def evaluate(self, *operands: Array) -> Array:
        x, weights, ids = operands
        ids = np.broadcast_to(_within(ids, len(weights)), broadcast(x.shape[:2], ids.shape))
        rows = np.broadcast_to(x, (*ids.shape, x.shape[-1]))
        result = np.zeros((*ids.shape, weights.shape[1]), x.dtype)
        for expert in np.unique(ids):
            result[ids == expert] = rows[ids == expert] @ weights[expert].T
        return result


@dataclass(frozen=True)
class TopK(Primitive):
    """Where each row's `count` largest values are, largest first; ties go to the lower index.

    NaN counts as larger than infinity.
    """

    count: int

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        fits = x.dtype is not DType.BOOL and x.shape[-1:] >= (self.count,) > (0,)
        self.require(fits, operands, f"rows of {self.count} numbers or more")
        return Type((*x.shape[:-1], self.count), DType.I32)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return np.lexsort((-x if x.dtype.kind == "f" else ~x, ~np.isnan(x)))[..., : self.count]


@dataclass(frozen=True)
class DeltaScan(Primitive):
    """The gated delta rule, token by token, on each head's memory `M`.

    Operands: q and k `[B, S, H, K]`, v `[B, S, H, V]`, g and beta `[B, S, H]`, M `[B, K, H, V]`.
    A token scales M by `exp(g)`, adds `outer(k, beta * (v - kᵀM))`, and gives `qᵀM`.
    The result `[B, S + K, H, V]` holds those S rows, and then the last M.
    """

    def infer(self, *operands: Type) -> Type:
        q, k, v, g, beta, memory = (operand.shape for operand in operands)
        fits = len(q) == len(v) == 4 and q == k and q[:3] == v[:3] == g == beta
        fits = fits and memory == (q[0], q[3], *v[2:])
        self.require(fits, operands, "q, k, v, g, beta and a memory of the same heads")
        return Type(resized(v, 1, q[1] + q[3]))

    def evaluate(self, *operands: Array) -> Array:
        *sequences, memory = operands
        rows = []
        for q, k, v, g, beta in zip(*(x.swapaxes(0, 1) for x in sequences), strict=True):
            memory = memory * np.exp(g)[:, None, :, None]
            delta = beta[..., None] * (v - np.einsum("bhk,bkhv->bhv", k, memory))
            memory = memory + np.einsum("bhk,bhv->bkhv", k, delta)
            rows.append(np.einsum("bhk,bkhv->bhv", q, memory))
        return np.concatenate([np.stack(rows, axis=1), memory], axis=1)


@dataclass(frozen=True)
class Gather(Primitive):
    """Looks up a table's rows: `[V, ...]` by ids `[...]`."""

    def infer(self, *operands: Type) -> Type:
        table, ids = operands
        self.require(bool(table.shape) and ids.dtype is DType.I32, operands, "a table and i32 ids")
        return Type(ids.shape + table.shape[1:], table.dtype)

    def evaluate(self, *operands: Array) -> Array:
        table, ids = operands
        return np.take(table, _within(ids, len(table)), axis=0)


@dataclass(frozen=True)
class Take(Primitive):
    """Each row's elements at that row's ids, along the last axis."""

    def infer(self, *operands: Type) -> Type:
        x, ids = operands
        fits = bool(x.shape) and x.shape[:-1] == ids.shape[:-1] and ids.dtype is DType.I32
        self.require(fits, operands, "rows, and i32 ids for each row")
        return Type(ids.shape, x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        x, ids = operands
        return np.take_along_axis(x, _within(ids, x.shape[-1]), axis=-1)


@dataclass(frozen=True)
class DepthwiseConv1d(Primitive):
    """A short convolution of each channel by its own filter, along the sequence.

    x `[B, S + taps - 1, C]` and filters `[C, taps]` give `[B, S, C]`.
    """

    @property
    def label(self) -> str:
        return "depthwise_conv"

    def infer(self, *operands: Type) -> Type:
        x, filters = (operand.shape for operand in operands)
        fits = len(x) == 3 and len(filters) == 2 and filters[0] == x[2] and filters[1] <= x[1]
        self.require(fits, operands, "[B,S,C] and [C,taps]")
        return Type(resized(x, 1, x[1] - filters[1] + 1))

    def evaluate(self, *operands: Array) -> Array:
        x, filters = operands
        windows = np.lib.stride_tricks.sliding_window_view(x, filters.shape[1], axis=1)
        return np.asarray((windows * filters).sum(-1))


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def infer(self, *operands: Type) -> Type:
        rests = {(resized(x.shape, self.axis, 0), x.dtype) for x in operands}
        fits = len(rests) == 1 and all(0 <= self.axis < len(x.shape) for x in operands)
        self.require(fits, operands, f"operands that differ only along axis {self.axis}")
        length = sum(x.shape[self.axis] for x in operands)
        return Type(resized(operands[0].shape, self.axis, length), operands[0].dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)


@dataclass(frozen=True)
class RowWrite(Primitive):
    """The next version of a table `[B, capacity, W]`, with rows `[B, S, W]` at a position."""

    def infer(self, *operands: Type) -> Type:
        table, rows, _ = operands
        fits = len(table.shape) == len(rows.shape) == 3 and table.shape[::2] == rows.shape[::2]
        self.require(fits and rows.shape[1] <= table.shape[1], operands, "rows that fit the table")
        return table

    def evaluate(self, *operands: Array) -> Array:
        table, rows, position = operands
        written, start = table.copy(), int(_within(position, table.shape[1] - rows.shape[1] + 1))
        written[:, start : start + rows.shape[1]] = rows
        return written


@dataclass(frozen=True)
class View(Primitive):
    """Addresses its first operand differently, and computes nothing."""


@dataclass(frozen=True)
class Reshape(View):
    shape: Dims

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        count = math.prod(self.shape)
        fits = x.size == count and all(length > 0 for length in self.shape)
        self.require(fits, operands, f"the {count} elements of {list(self.shape)}")
        return Type(self.shape, x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(View):
    order: Dims

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        fits = sorted(self.order) == list(range(len(x.shape)))
        self.require(fits, operands, f"an operand with the axes {list(self.order)}")
        return Type(tuple(x.shape[axis] for axis in self.order), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].transpose(self.order)


@dataclass(frozen=True)
class Expand(View):
    shape: Dims

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        fits = broadcast(x.shape, self.shape) == self.shape
        self.require(fits, operands, f"an operand that broadcasts to {list(self.shape)}")
        return Type(self.shape, x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], self.shape)


@dataclass(frozen=True)
class Narrow(View):
    axis: int
    start: int
    length: int

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        end = self.start + self.length
        fits = 0 <= self.axis < len(x.shape) and 0 <= self.start < end <= x.shape[self.axis]
        self.require(fits, operands, f"the span {self.start}:{end} on axis {self.axis}")
        return Type(resized(x.shape, self.axis, self.length), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        span = slice(self.start, self.start + self.length)
        return operands[0][(slice(None),) * self.axis + (span,)]


@dataclass(frozen=True)
class Strided(View):
    """A regular walk over the operand's row-major elements: windows, or a stepped slice."""

    shape: Dims
    steps: Dims
    offset: int = 0

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        reach = sum((n - 1) * step for n, step in zip(self.shape, self.steps, strict=True))
        fits = min(*self.steps, self.offset, 0) == 0 and self.offset + reach < x.size
        self.require(fits and math.prod(self.shape) > 0, operands, "a walk that stays inside")
        return Type(self.shape, x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        flat = operands[0].ravel()[self.offset :]
        steps = [step * flat.itemsize for step in self.steps]
        return np.lib.stride_tricks.as_strided(flat, self.shape, steps, writeable=False)


@dataclass(frozen=True)
class Pad(View):
    widths: tuple[tuple[int, int], ...]
    """For each axis, how many elements come before and after."""
    value: float = 0.0

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        fits = len(self.widths) == len(x.shape) and all(min(pair) >= 0 for pair in self.widths)
        self.require(fits, operands, "a pair of widths, none negative, for each axis")
        lengths = (n + sum(pair) for n, pair in zip(x.shape, self.widths, strict=True))
        return Type(tuple(lengths), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.pad(operands[0], self.widths, constant_values=self.value)


@dataclass(frozen=True)
class RowRead(View):
    """`count` rows of a table, from a position on."""

    count: int

    def infer(self, *operands: Type) -> Type:
        table, _ = operands
        self.require(table.shape[:1] >= (self.count,), operands, f"{self.count} rows or more")
        return Type((self.count, *table.shape[1:]), table.dtype)

    def evaluate(self, *operands: Array) -> Array:
        table, position = operands
        start = int(_within(position, len(table) - self.count + 1))
        return table[start : start + self.count]
