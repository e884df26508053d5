"""The graph builder: `Builder` adds nodes, and `Value` overloads arithmetic to call it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rlx_studio.ir.graph import Graph, Node, Op, join_scope
from rlx_studio.ir.leaves import Constant, Input
from rlx_studio.ir.primitives import (
    Concat,
    MatMul,
    Narrow,
    Pointwise,
    Reduce,
    ReduceKind,
    Reshape,
    Take,
    Transpose,
)
from rlx_studio.ir.types import Dims, DType, ShapeError, Type

MAX_CONCAT_PARTS = 6
"""A longer concatenation is built as a tree, so that each node fits one kernel's bindings."""


class Builder:
    """Collects nodes, inferring each one's type as it is added."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.nodes: list[Node] = []
        self._scope = ""

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        outer = self._scope
        self._scope = join_scope(outer, name)
        try:
            yield
        finally:
            self._scope = outer

    def add(self, op: Op, *operands: Value, name: str = "") -> Value:
        try:
            result = op.infer(*(operand.type for operand in operands))
        except ShapeError as error:
            place = join_scope(self._scope, name)
            raise ShapeError(f"{place}: {error}" if place else str(error)) from None
        new, inputs = len(self.nodes), tuple(operand.id for operand in operands)
        self.nodes.append(Node(new, op, inputs, result, self._scope, name, (new,)))
        return Value(self, new)

    def input(self, name: str, type: Type) -> Value:
        return self.add(Input(name, type), name=name)

    def constant(self, value: float, dtype: DType = DType.F32) -> Value:
        return self.add(Constant(value, dtype))

    def concat(self, parts: Sequence[Value], axis: int, name: str = "") -> Value:
        if len(parts) > MAX_CONCAT_PARTS:
            half = len(parts) // 2
            parts = [self.concat(side, axis, name) for side in (parts[:half], parts[half:])]
        return self.add(Concat(parts[0].axis(axis)), *parts, name=name)

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        ids = tuple(value.id for value in outputs.values())
        return Graph(self.name, tuple(self.nodes), ids, tuple(outputs))


@dataclass(frozen=True, slots=True)
class Value:
    """A node of a graph that is being built."""

    builder: Builder
    id: int

    @property
    def type(self) -> Type:
        return self.builder.nodes[self.id].type

    @property
    def shape(self) -> Dims:
        return self.type.shape

    @property
    def op(self) -> Op:
        return self.builder.nodes[self.id].op

    @property
    def operands(self) -> tuple[Value, ...]:
        return tuple(Value(self.builder, x) for x in self.builder.nodes[self.id].inputs)

    def axis(self, axis: int) -> int:
        """The axis counted from the front."""
        return axis + len(self.shape) if axis < 0 else axis

    def apply(self, op: Op, *others: Value, name: str = "") -> Value:
        return self.builder.add(op, self, *others, name=name)

    def map(self, function: str, *others: Value | float, name: str = "") -> Value:
        """A pointwise function. Plain numbers take the type of the values beside them."""
        values = [x for x in (self, *others) if isinstance(x, Value)]
        operands = [
            x if isinstance(x, Value) else self.builder.constant(x, values[-1].type.dtype)
            for x in others
        ]
        return self.apply(Pointwise(function), *operands, name=name)

    def __add__(self, other: Value | float) -> Value:
        return self.map("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.map("sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.map("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.map("div", other)

    def __radd__(self, other: float) -> Value:
        return self + other

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __rsub__(self, other: float) -> Value:
        return self.builder.constant(other, self.type.dtype) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.builder.constant(other, self.type.dtype) / self

    def __neg__(self) -> Value:
        return self.map("neg")

    def __le__(self, other: Value | float) -> Value:
        return self.map("le", other)

    def reduce(self, kind: ReduceKind) -> Value:
        return self.apply(Reduce(kind))

    def matmul(self, rows: Value, name: str = "") -> Value:
        """`self · rowsᵀ`."""
        return self.apply(MatMul(), rows, name=name)

    def reshape(self, *shape: int, name: str = "") -> Value:
        """One length may be -1."""
        rest = self.type.size // max(1, math.prod(length for length in shape if length != -1))
        return self.apply(Reshape(tuple(rest if n == -1 else n for n in shape)), name=name)

    def transpose(self, *order: int, name: str = "") -> Value:
        return self.apply(Transpose(order), name=name)

    def narrow(self, axis: int, start: int, length: int, name: str = "") -> Value:
        return self.apply(Narrow(self.axis(axis), start, length), name=name)

    def take(self, ids: Value, name: str = "") -> Value:
        return self.apply(Take(), ids, name=name)


def trace(function: Callable[..., Value], operands: Sequence[Type]) -> Graph:
    """The graph of a function of values. Its first nodes are the operands, in order."""
    builder = Builder()
    values = [builder.input(f"x{index}", type) for index, type in enumerate(operands)]
    return builder.finish({"result": function(*values)})
