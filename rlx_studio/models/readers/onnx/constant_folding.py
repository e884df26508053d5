"""Constant folding of ONNX nodes. It runs each op's own translation, so the two agree."""

from collections.abc import Sequence

import numpy as np

from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.composites import Defined
from rlx_studio.ir.graph import Op
from rlx_studio.ir.leaves import Constant, Input, Iota
from rlx_studio.ir.primitives import Primitive
from rlx_studio.ir.types import Array, DType, Type
from rlx_studio.limits import HOST_VALUES

_LAYOUTS = {DType.F32: np.float64, DType.I32: np.int64, DType.BOOL: np.bool_}


class ConstantEvaluator(Builder):
    """Evaluates each node as it is added, in 64 bits."""

    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[int, Array] = {}

    def known(self, array: Array, dtype: DType) -> Value:
        value = super().add(Input("", Type(array.shape, dtype)))
        self.arrays[value.id] = np.asarray(array, _LAYOUTS[dtype])
        return value

    def add(self, op: Op, *operands: Value, name: str = "") -> Value:
        value = super().add(op, *operands)
        if isinstance(op, Defined):
            return op.define(*operands)
        HOST_VALUES.check(value.type.size, "its result")
        with np.errstate(all="ignore"):
            result = _evaluate(op, [self.arrays[x.id] for x in operands])
        self.arrays[value.id] = np.asarray(result, _LAYOUTS[value.type.dtype])
        return value


def _evaluate(op: Op, operands: Sequence[Array]) -> Array | float:
    match op:
        case Constant(number):
            return number
        case Iota(length):
            return np.arange(length)
    assert isinstance(op, Primitive)
    return op.evaluate(*operands)
