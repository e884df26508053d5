"""Arithmetic: what a product's operands are rounded to, as ops of a kernel's body.

Sums are f32 in every arithmetic. The roundings are ops, so a reference has them too.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.graph import Op
from rlx_studio.ir.primitives import ExpertMatMul, MatMul, Pointwise
from rlx_studio.ir.types import Type

MAX_UNROUNDED_ROWS = 4
"""A product of so few rows waits on memory, so rounding its operands to f16 would gain nothing."""


class Arithmetic(StrEnum):
    F32 = "f32"
    F16 = "f16"
    INT8 = "int8"


@dataclass(frozen=True)
class RoundOperand(Pointwise):
    """An operand's rounding to f16: the profile's, and no part of the model. A value beyond f16's
    range becomes NaN, which a ReLU or a softmax cannot hide as it would an infinity."""

    function: str = "f16_operand"


@dataclass(frozen=True)
class RoundedAttention(Attention):
    """Attention whose softmax weights are rounded to f16, before they are divided by their sum.

    They are taken relative to a power of two, not to the largest itself. Every power of two gives
    the same roundings, so a kernel may use one that it chose before it saw all the keys.
    """

    def mix(self, scores: Value, v: Value) -> Value:
        weights = (scores - scores.reduce("max").map("ceil_ln2")).map("exp").apply(RoundOperand())
        return weights.matmul(v.transpose(0, 2, 3, 4, 1)) / weights.reduce("sum")


def rounded_operands(op: Op, operands: list[Type], result: Type) -> int:
    """How many of an op's first operands are rounded to f16, in any arithmetic but f32."""
    if _product_rows(op, operands, result) <= MAX_UNROUNDED_ROWS:
        return 0
    return 3 if isinstance(op, Attention) else 2


def _product_rows(op: Op, operands: list[Type], result: Type) -> int:
    """How many rows of the first operand meet the same second operand. 0 if it is no product."""
    if isinstance(op, MatMul):
        shared = math.prod(operands[1].shape[:-2]) == 1
        return math.prod(result.shape[:-1]) if shared else result.shape[-2]
    if isinstance(op, ExpertMatMul):
        return result.shape[1] // operands[2].shape[1]
    return result.shape[1] if type(op) is Attention and not op.lockstep else 0
