"""Arithmetic, comparisons, logic, casts and activations."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx

from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Constant
from rlx_studio.ir.primitives import Gather
from rlx_studio.ir.types import DType, broadcast
from rlx_studio.models.readers.integers import integer_power
from rlx_studio.models.readers.onnx.ops.table import Known, OpContext, op, ops, require
from rlx_studio.models.readers.onnx.tensors import (
    COMPUTED,
    LARGEST,
    Tensor,
    UnsupportedError,
    cast,
    computed,
    expanded,
    lift,
    numpy_type,
)

_UNARY = "Abs Atan Ceil Cos Erf Exp Floor Log Neg Not Round Sigmoid Sign Sin Softplus Sqrt Tan Tanh"
_ASSOCIATIVE = {
    **{name: name.lower() for name in ("Add", "And", "Max", "Min", "Mul", "Or")},
    "Sum": "add",
}
_ROUNDINGS = {"float16": "to_f16", "bfloat16": "to_bf16"}
_HUGE = 1e9
"""Beside the square of this, 1 is lost."""


def _applying(function: str) -> Callable[..., Value]:
    return lambda x, *others: x.map(function, *others)


def _chaining(function: str) -> Callable[..., Value]:
    return lambda *terms: reduce(_applying(function), terms)


def _number(like: Value, value: float) -> Value:
    return like.builder.constant(value, like.type.dtype)


def _below_zero(x: Value, negative: Value | float) -> Value:
    return (_number(x, 0) <= x).map("where", x, negative)


def _elu(x: Value, alpha: float, width: float = 1.0) -> Value:
    exponent = x.map("min", 0) if width == 1 else x.map("min", 0) / width
    return _below_zero(x, (exponent.map("exp") - 1) * alpha)


def _hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return (x * alpha + beta).map("max", 0).map("min", 1)


def _log1p(x: Value) -> Value:
    """Of what is not negative. A small value keeps its digits, as it would not in `log(1 + x)`."""
    return x.map("eq", 0).map("where", x, x.map("log").map("softplus"))


def _cosh(x: Value) -> Value:
    half = (x.map("abs") / 2).map("exp")
    return half * (half / 2) + 0.5 / half / half


def _asinh(x: Value) -> Value:
    size = x.map("abs")
    near = _log1p(size + size * size / (1 + (1 + size * size).map("sqrt")))
    return (size <= _HUGE).map("where", near, size.map("log") + math.log(2)) * x.map("sign")


def _acosh(x: Value) -> Value:
    near = _log1p(x - 1 + ((x - 1) * (x + 1)).map("sqrt"))
    return (x <= _HUGE).map("where", near, x.map("log") + math.log(2))


def _shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    return (x.map("abs") <= lambd).map("where", 0, x - x.map("sign") * bias)


ops(**{name: _applying(name.lower()) for name in _UNARY.split()})
ops(**{name: _chaining(function) for name, function in _ASSOCIATIVE.items()})
ops(
    Sub=_applying("sub"),
    Div=lambda a, b: a.map("quotient" if a.type.dtype is DType.I32 else "div", b),
    Mean=lambda *terms: _chaining("add")(*terms) / len(terms),
    Reciprocal=lambda x: _number(x, 1) / x,
    Equal=_applying("eq"),
    Less=_applying("lt"),
    LessOrEqual=_applying("le"),
    Greater=lambda a, b: b.map("lt", a),
    GreaterOrEqual=lambda a, b: b <= a,
    Xor=lambda a, b: a.map("eq", b).map("not"),
    IsNaN=lambda x: x.map("eq", x).map("not"),
    Where=_applying("where"),
    Relu=lambda x: x.map("relu") if x.type.dtype is DType.F32 else x.map("max", 0),
    LeakyRelu=lambda x, *, alpha=0.01: _below_zero(x, x * alpha),
    PRelu=lambda x, slope: _below_zero(x, x * slope),
    ThresholdedRelu=lambda x, *, alpha=1.0: (x <= alpha).map("where", _number(x, 0), x),
    Elu=lambda x, *, alpha=1.0: _elu(x, alpha),
    Celu=lambda x, *, alpha=1.0: _elu(x, alpha, alpha),
    Selu=lambda x, *, alpha=1.67326319, gamma=1.05070102: _elu(x, alpha) * gamma,
    HardSigmoid=_hard_sigmoid,
    HardSwish=lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    Shrink=_shrink,
    Asin=lambda x: (x / (1 + ((1 - x) * (1 + x)).map("sqrt"))).map("atan") * 2,
    Acos=lambda x: ((1 - x) / (1 + x)).map("sqrt").map("atan") * 2,
    Sinh=lambda x: x.map("tanh") * _cosh(x),
    Cosh=_cosh,
    Asinh=_asinh,
    Acosh=_acosh,
    Atanh=lambda x: _log1p(2 * x.map("abs") / (1 - x.map("abs"))) * x.map("sign") / 2,
    BitwiseAnd=_applying("bit_and"),
    BitwiseOr=_applying("bit_or"),
    BitwiseXor=lambda a, b: a.map("bit_or", b) - a.map("bit_and", b),
    BitwiseNot=lambda x: -1 - x,
    Softsign=lambda x: x / (x.map("abs") + 1),
    Swish=lambda x, *, alpha=1.0: x.map("silu") if alpha == 1 else x * (x * alpha).map("sigmoid"),
)


@op("BitShift")
def bit_shift(x: Value, places: Value, *, direction: str, context: OpContext) -> Value:
    require("an operand of type", str(context.types[0]), ("uint8", "uint16"))
    factors = lift(x.builder, 2 ** np.arange(17)).apply(Gather(), places)
    return x * factors if direction == "LEFT" else x.map("quotient", factors)


@op("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    require("approximate", approximate, ("none", "tanh"))
    return x.map("gelu" if approximate == "none" else "gelu_approx")


@op("Mish")
def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))` as a ratio, since a GPU's tanh loses the digits of small values."""
    power = x.map("min", 20).map("exp")
    grown = power * (power + 2)
    return x * (grown / (grown + 2))


@op("Pow")
def power(base: Value, exponent: Tensor) -> Value:
    if base.type.dtype is DType.I32:
        counts = np.unique(exponent) if isinstance(exponent, np.ndarray) else np.empty(0)
        if counts.size != 1 or counts[0] < 0 or counts[0] % 1:
            raise UnsupportedError("powers of integers, except by one constant natural number")
        return expanded(integer_power(base, int(counts[0])), *broadcast(base.shape, exponent.shape))
    if isinstance(exponent, np.ndarray):
        exponent = exponent.astype(np.float32)
    return base.map("pow", cast(lift(base.builder, exponent), DType.F32))


@op("Clip")
def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    for function, bound, unbounded in (("max", min, -math.inf), ("min", max, math.inf)):
        if bound and bound.op != Constant(unbounded):
            x = x.map(function, bound)
    return x


@op("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    below = x.map("lt", -LARGEST if detect_negative else x)
    return below.map("or", (_number(x, LARGEST) if detect_positive else x).map("lt", x))


@op("Cast")
def cast_to(
    x: Tensor, *, to: int, context: OpContext, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    """`saturate` and `round_mode` concern 8-bit floats alone."""
    dtype = numpy_type(to)
    kind = computed(dtype)
    require("to", dtype.name, COMPUTED.keys() - {"int4", "uint4"})
    if isinstance(x, np.ndarray):
        with np.errstate(all="ignore"):
            return x.astype(dtype)
    result = cast(lift(context.builder, x), kind)
    rounding = _ROUNDINGS.get(dtype.name) if context.types[0] != dtype else None
    return result.map(rounding) if rounding else result


@op("CastLike")
def cast_like(
    x: Tensor, like: Tensor, *, context: OpContext, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return cast_to(x, to=onnx.helper.np_dtype_to_tensor_dtype(context.types[1]), context=context)


@op("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@op("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | None = None, training: Known | None = None, *, seed: int = 0
) -> list[Tensor]:
    require("training_mode", training is not None and bool(training), [False])
    return [x, np.broadcast_to(True, x.shape)]
