"""Leaf ops, which have no operands: inputs, weights, state and constants."""

from dataclasses import dataclass

from rlx_studio.ir.graph import Op
from rlx_studio.ir.types import DType, Type
from rlx_studio.ir.weights import Weight


@dataclass(frozen=True)
class Leaf(Op):
    pass


@dataclass(frozen=True)
class Input(Leaf):
    """An array that the caller passes at each step."""

    name: str
    type: Type

    def infer(self, *operands: Type) -> Type:
        return self.type


@dataclass(frozen=True)
class State(Leaf):
    """An array that outlives a step, such as a cache, as it is when the step begins."""

    name: str
    type: Type
    encodes: "tuple[State, Op] | None" = None
    """If a fusion class keeps it in another form: the state that it stands for, and the op that
    makes this form from that."""
    on_host: bool = False

    def infer(self, *operands: Type) -> Type:
        return self.type


@dataclass(frozen=True)
class Empty(Leaf):
    """A temporary table that holds nothing until it is written."""

    type: Type

    def infer(self, *operands: Type) -> Type:
        return self.type


@dataclass(frozen=True)
class Param(Leaf):
    weight: Weight

    def infer(self, *operands: Type) -> Type:
        return Type(self.weight.shape)


@dataclass(frozen=True)
class Constant(Leaf):
    """A scalar that is printed into the shader."""

    value: float
    dtype: DType = DType.F32

    def infer(self, *operands: Type) -> Type:
        return Type((), self.dtype)


@dataclass(frozen=True)
class Iota(Leaf):
    """0, 1, ... up to `length`."""

    length: int

    def infer(self, *operands: Type) -> Type:
        return Type((self.length,), DType.I32)


@dataclass(frozen=True)
class Position(Leaf):
    """How many tokens came before this step, plus `offset`. Known only when the step runs."""

    offset: int = 0

    def infer(self, *operands: Type) -> Type:
        return Type((), DType.I32)
