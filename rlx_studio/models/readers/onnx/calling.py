"""Calling an op's translation: into the graph, or on the host if every operand is known."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from rlx_studio.ir.builder import Value
from rlx_studio.ir.quantised import Whole
from rlx_studio.ir.types import Array, DType, ShapeError
from rlx_studio.models.readers.onnx.constant_folding import ConstantEvaluator
from rlx_studio.models.readers.onnx.definitions import evaluate, op_name, result_types
from rlx_studio.models.readers.onnx.ops import OPS, OpContext
from rlx_studio.models.readers.onnx.tensors import (
    NARROW,
    Typed,
    UnsupportedError,
    cast,
    computed,
    lift,
)

_MAY_OVERFLOW = (
    *("Abs", "Add", "Bit", "Cast", "CumSum", "Div", "Einsum", "MatMul", "Mul", "Neg", "Pow"),
    *("Scatter", "Sub"),
)
"""How the names start of the ops whose results may not fit a narrow integer, and then wrap."""

_ON_CODES = ("Gather", "MaxPool", "Resize")
"""These take narrow integers as floats, which keeps a table packed and lets a pool pad."""


def called(
    node: onnx.NodeProto, context: OpContext, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Typed | None]:
    kind = op_name(node)
    for operand, dtype in zip(operands, context.types, strict=True):
        if isinstance(operand, Value) and dtype:
            computed(dtype)
    on_codes = kind in _ON_CODES and str(context.types[0]) in NARROW
    if on_codes:
        operands = [cast(lift(context.builder, operands[0]), DType.F32), *operands[1:]]
        if attributes.get("mode", "nearest") != "nearest":
            raise UnsupportedError("interpolation between integers")

    def typed(result: Any, dtype: np.dtype[Any] | None) -> Typed | None:
        if result is None or isinstance(result, Typed):
            return result
        if on_codes:
            result = result.apply(Whole())
        elif isinstance(result, Value) and str(dtype) in NARROW and kind.startswith(_MAY_OVERFLOW):
            span = NARROW[str(dtype)]
            result = (result - span[0]).map("bit_and", len(span) - 1) + span[0]
        return Typed.of(result, dtype)

    made = OPS[kind](context, operands, attributes)
    return list(map(typed, made, result_types(node, context.types, context.opset)))


def folded(
    node: onnx.NodeProto, context: OpContext, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> Sequence[Array]:
    """The op's own function decides, unless it has none or that does not take these operands:
    empty ones, for example."""
    if op_name(node) in OPS:
        folder = ConstantEvaluator()
        with suppress(UnsupportedError, ShapeError), np.errstate(all="ignore"):
            results = called(node, context._replace(builder=folder, wide=()), operands, attributes)
            arrays = [
                folder.arrays[x.id].astype(dtype) if isinstance(x, Value) else np.asarray(x)
                for x, dtype in filter(None, results)
            ]
            if len(arrays) == len(node.output):
                return arrays
    return evaluate(node, operands, context.opset)
