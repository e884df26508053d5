"""Quantised ops: QDQ pairs, integer products, and ONNX Runtime's weights in blocks.

Each is float arithmetic on codes. That is exact while a sum stays below 2²⁴.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.primitives import Pointwise
from rlx_studio.ir.quantised import ByteRange, DequantiseLinear, OnLoad, QuantiseLinear, Whole
from rlx_studio.ir.types import Array, Dims, DType, resized
from rlx_studio.ir.weights import Literal, Weight
from rlx_studio.models.readers.onnx.ops.indexing import gather
from rlx_studio.models.readers.onnx.ops.matmul import matmul
from rlx_studio.models.readers.onnx.ops.table import OPS, OpContext, axis_of, op, require
from rlx_studio.models.readers.onnx.ops.views import narrowed
from rlx_studio.models.readers.onnx.packed import BitFields, Codes, centred
from rlx_studio.models.readers.onnx.tensors import (
    NARROW,
    Tensor,
    Typed,
    cast,
    computed,
    expanded,
    lift,
    numpy_type,
    reshaped,
)

_BYTE = np.dtype(np.uint8)
_FLOAT = np.dtype(np.float32)


def _floats(builder: Builder, x: Tensor | None) -> Value:
    if isinstance(x, np.ndarray):
        computed(x.dtype)
        x = x.astype(np.float32)
    return builder.constant(0.0) if x is None else cast(lift(builder, x), DType.F32)


def _spread(builder: Builder, x: Tensor | None, shape: Dims, axis: int, block: int = 0) -> Value:
    """Scales or zero points, for a tensor, an axis or each block along one, ready to broadcast."""
    values = _floats(builder, x)
    if values.type.size == 1:
        return reshaped(values)
    axis = axis_of(axis, len(shape))
    if not block:
        return (
            reshaped(values, -1, *[1] * len(shape[axis + 1 :])) if not values.shape[1:] else values
        )
    before, after = values.shape[: axis + 1], values.shape[axis + 1 :]
    copies = expanded(values.reshape(*before, 1, *after), *before, block, *after)
    return narrowed(copies.reshape(*resized(values.shape, axis, -1)), axis, 0, shape[axis])


def _less_zero(
    builder: Builder, x: Tensor, zero: Tensor | None, axis: int, block: int = 0
) -> Value:
    if not isinstance(x, Codes):
        codes = _floats(builder, x)
        if zero is None:
            return codes
        zeros = _spread(builder, zero, x.shape, axis, block)
        if codes.op == Pointwise("add") and codes.operands[1].id == zeros.id:
            return codes.operands[0]
        return codes - zeros
    if zero is None or (isinstance(zero, np.ndarray) and np.unique(zero.astype(int)).size == 1):
        return centred(builder, x, 0 if zero is None else int(zero.flat[0]))
    return centred(builder, x, _spread(builder, zero, x.shape, axis, block))


def _quantised(x: Value, scale: Value, zero: Value, dtype: np.dtype[Any]) -> Typed:
    computed(dtype)
    require("output_dtype", dtype.name, NARROW)
    codes = NARROW[dtype.name]
    return Typed(x.apply(QuantiseLinear(codes[0], codes[-1]), scale, zero).apply(Whole()), dtype)


@op("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Value,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    context: OpContext,
) -> Typed:
    default = numpy_type(output_dtype) if output_dtype else _BYTE
    scales, zeros = (_spread(x.builder, y, x.shape, axis, block_size) for y in (scale, zero))
    dtype = default if zero is None else np.dtype(context.types[2])
    return _quantised(cast(x, DType.F32), scales, zeros, dtype)


@op("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    context: OpContext,
) -> Typed:
    values = _dequantised(context.builder, x, scale, zero, axis, block_size)
    return Typed(values, numpy_type(output_dtype) if output_dtype else np.dtype(context.types[1]))


def _dequantised(
    builder: Builder, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block: int = 0
) -> Value:
    scales = _spread(builder, scale, x.shape, axis, block)
    if isinstance(x, Codes):
        return _less_zero(builder, x, zero, axis, block).apply(OnLoad("mul"), scales)
    zeros = _spread(builder, zero, x.shape, axis, block)
    return _floats(builder, x).apply(DequantiseLinear(), scales, zeros)


@op("DynamicQuantizeLinear")
def dynamic_quantize(x: Value) -> list[Typed]:
    """The zero point is added last, so the products that take it off again share one operand."""
    both = x.apply(ByteRange())
    scale, zero = (both.narrow(0, i, 1).reshape() for i in (0, 1))
    codes = (x.apply(QuantiseLinear(0, 255), scale, zero) - zero + zero).apply(Whole())
    return [Typed(codes, _BYTE), Typed(scale, _FLOAT), Typed(zero.apply(Whole()), _BYTE)]


def _product(
    builder: Builder, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None
) -> Value:
    rows = _less_zero(builder, a, a_zero, -2)
    if isinstance(b, Codes) and len(b.shape) == 2 and a.shape[1:]:
        return rows.matmul(_less_zero(builder, b.swapped(), b_zero, 0))
    return matmul(rows, _less_zero(builder, b, b_zero, -1))


@op("MatMulInteger")
def matmul_integer(
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    *,
    context: OpContext,
) -> Typed:
    return Typed(_product(context.builder, a, b, a_zero, b_zero).apply(Whole()), np.dtype(np.int32))


@op("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Value,
    b_scale: Value,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Value | None = None,
) -> Value:
    y = _product(a_scale.builder, a, b, a_zero, b_zero) * (a_scale * b_scale)
    return y + bias if bias else y


@op("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Tensor, b_scale: Value, b_zero: Tensor | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero = (lift(a.builder, x.tensor) for x in dynamic_quantize(a))
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


def _requantised(y: Value, scale: Tensor, zero: Tensor | None, context: OpContext) -> Typed:
    scales, zeros = (_spread(y.builder, x, y.shape, 1) for x in (scale, zero))
    return _quantised(y, scales, zeros, np.dtype(context.types[0]))


def _float_op(name: str, context: OpContext, options: dict[str, Any], *operands: Value) -> Value:
    (result,) = OPS[name](context, operands, options)
    assert isinstance(result, Value)
    return result


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    context: OpContext,
    **options: Any,
) -> Typed:
    sides = _less_zero(context.builder, x, x_zero, 1), _less_zero(context.builder, w, w_zero, 0)
    return Typed(_float_op("Conv", context, options, *sides).apply(Whole()), np.dtype(np.int32))


@op("QLinearConv")
def qlinear_conv(*operands: Tensor, context: OpContext, **options: Any) -> Typed:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    builder = context.builder
    sides = _less_zero(builder, x, x_zero, 1), _less_zero(builder, w, w_zero, 0)
    biases = (_floats(builder, each) for each in bias if each is not None)
    y = _float_op("Conv", context, options, *sides, *biases)
    scale = _floats(builder, x_scale) * _spread(builder, w_scale, y.shape, 1)
    return _requantised(y * scale, y_scale, y_zero, context._replace(types=context.types[7:]))


@op("QLinearMatMul")
def qlinear_matmul(*operands: Tensor, context: OpContext) -> Typed:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    builder = context.builder
    scale = _spread(builder, a_scale, a.shape, -2) * _floats(builder, b_scale)
    y = _product(builder, a, b, a_zero, b_zero) * scale
    return _requantised(y, y_scale, y_zero, context._replace(types=context.types[7:]))


@op("com.microsoft.QGemm")
def qgemm(*operands: Tensor, context: OpContext, alpha: float = 1.0, **options: Any) -> Typed:
    a, a_scale, a_zero, b, b_scale, b_zero, *rest = operands
    bias, y_scale, y_zero = [*rest, None, None, None][:3]
    builder, columns = context.builder, 0 if options.get("transB") else 1
    sides = _less_zero(builder, a, a_zero, 0), _less_zero(builder, b, b_zero, columns)
    y = _float_op("Gemm", context, options, *sides, _floats(builder, bias))
    y = y * (_floats(builder, a_scale) * _floats(builder, b_scale) * alpha)
    return Typed(y, _FLOAT) if y_scale is None else _requantised(y, y_scale, y_zero, context)


def _between_codes(name: str, result_first: bool = False) -> Callable[..., Typed]:
    """A float op whose operands each come with a scale and a zero point, as its result does."""

    def translate(*operands: Tensor, context: OpContext, **options: Any) -> Typed:
        require("channels_last", options.pop("channels_last", 0), [0])
        given: list[Any] = [*operands, *[None] * (len(operands) % 3 == 1)]
        scale, zero = given[:2] if result_first else given[-2:]
        rest = given[2:] if result_first else given[:-2]
        values = [_dequantised(context.builder, *rest[i : i + 3]) for i in range(0, len(rest), 3)]
        if "opset" in options:
            context = context._replace(opset=options.pop("opset"))
        y = _float_op(name, context, options, *values)
        return _requantised(y, scale, zero, context._replace(types=context.types[result_first:]))

    return translate


for _name in ("Add", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid", "Softmax"):
    op(f"com.microsoft.QLinear{_name}")(_between_codes(_name))
op("com.microsoft.QLinearConcat")(_between_codes("Concat", result_first=True))


def _fields(packed: Array | Codes, bits: int, *shape: int) -> Codes:
    """The unsigned integers in the rows of a tensor of bytes."""
    source: Weight = packed.source if isinstance(packed, Codes) else Literal.of("codes", packed)
    if math.prod(source.shape) != math.prod(shape[:-1]) * math.ceil(shape[-1] * bits / 8):
        raise ValueError(f"{list(source.shape)} bytes do not hold {list(shape)} of {bits} bits")
    return Codes.of(BitFields(source.name, shape, source, bits), bits, signed=False)


def _from_blocks(codes: Codes, scales: Value, zero: Value | int, block: int) -> Value:
    """Rows of codes, with a scale and perhaps a zero point for each block of a row."""
    rows, builder = codes.shape[0], scales.builder
    zero = zero.reshape(rows, -1, 1) if isinstance(zero, Value) else zero
    blocks = centred(builder, replace(codes, shape=(rows, codes.shape[1] // block, block)), zero)
    return blocks.apply(OnLoad("mul"), scales.reshape(rows, -1, 1)).reshape(rows, -1)


@op("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Value,
    packed: Array | Codes,
    scales: Value,
    zeros: Any = None,
    groups: Tensor | None = None,
    bias: Value | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    context: OpContext,
) -> Value:
    """`accuracy_level` allows a runtime to round a, and does not ask it to."""
    require("bits", bits, (2, 4, 8))
    require("g_idx", groups is not None, [False])
    blocks, zero = math.ceil(k / block_size), zeros
    if zeros is not None:
        is_packed = context.types[3] == _BYTE
        zero = _floats(a.builder, _fields(zeros, bits, n, blocks) if is_packed else zeros)
    codes = _fields(packed, bits, n, blocks * block_size)
    weight = _from_blocks(codes, scales, codes.offset if zero is None else zero, block_size)
    rows = a if a.shape[1:] else a.reshape(1, -1)
    y = reshaped(rows.matmul(narrowed(weight, 1, 0, k)), *a.shape[:-1], n)
    return y + bias if bias else y


@op("com.microsoft.GatherBlockQuantized")
def gather_blocks(
    table: Any,
    ids: Tensor,
    scales: Value,
    zeros: Any = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    context: OpContext,
) -> Value:
    zero = zeros
    if context.types[0] == _BYTE:
        table = _fields(table, bits, *table.shape[:-1], table.shape[-1] * 8 // bits)
        zero = np.array(table.offset) if zeros is None else _fields(zeros, bits, *scales.shape)
    values = _dequantised(scales.builder, table, scales, zero, quantize_axis, block_size)
    return gather(values, ids, axis=gather_axis, context=context)
