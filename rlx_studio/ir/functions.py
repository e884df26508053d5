"""Pointwise functions: the scalar operations of a `Pointwise` op, each defined in NumPy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlx_studio.ir.types import Array, DType, Format

F16_MAX = 65504.0

MASKED = -1e30
"""The score of a masked key. It is finite, because WGSL may assume that every float is."""

DEEPEST_BIAS = -1e34
"""How far below `MASKED` a bias of minus infinity is put."""


class Function(NamedTuple):
    arity: int
    evaluate: Callable[..., Array]
    takes: tuple[DType, ...] = (DType.F32,)
    gives: DType | None = None
    """The result's type, where it is not that of the operands."""
    commutes: bool = False


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _gated(gate: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """`x * gate(x)`, with its limit at minus infinity."""
    return lambda x: np.where(x == -np.inf, 0, x * gate(x))


def _normal_below(x: Array) -> Array:
    return np.asarray(0.5 * np.vectorize(math.erfc, otypes=[x.dtype])(-x / math.sqrt(2)))


def _roughly_normal_below(x: Array) -> Array:
    """`(1 + tanh(z)) / 2`, in a form that keeps the digits of its tail."""
    return _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


def _finite_bias(x: Array) -> Array:
    """Biases below `MASKED` keep their order, but end at `DEEPEST_BIAS` below it."""
    return np.where(x < MASKED, np.maximum((x - MASKED) * 1e-5, DEEPEST_BIAS) + MASKED, x)


def _round_f16(x: Array) -> Array:
    return np.where(np.isfinite(x), np.clip(x, -F16_MAX, F16_MAX), x).astype(np.float16)


def _rounding_to(format: Format) -> Callable[[Array], Array]:
    return lambda x: x.astype(np.float32).astype(format.numpy).astype(x.dtype)


def _f16_operand(x: Array) -> Array:
    rounded = x.astype(np.float16)
    return np.where(np.isfinite(rounded), rounded, np.nan)


def _ceil_ln2(x: Array) -> Array:
    """The next multiple of ln 2, added as a step so that a mask's huge score stays as it is."""
    octaves = x / math.log(2)
    return np.asarray(x + np.nan_to_num(np.ceil(octaves) - octaves) * math.log(2))


def _product_remainder(a: Array, b: Array, divisor: Array) -> Array:
    """Of the whole product, which may need two words."""
    return np.asarray(np.fmod(a.astype(np.int64) * b, divisor))


def _quotient(a: Array, b: Array) -> Array:
    """Towards zero. As in WGSL, `a / 0` is `a`."""
    return np.where(b == 0, a, (a - np.fmod(a, b)) // b)


def _to_i32(x: Array) -> Array:
    """Towards zero, and no further than an integer goes. NaN gives 0."""
    return np.asarray(np.clip(np.nan_to_num(x.astype(np.float64)), -(2**31), 2**31 - 1), np.int32)


def _pack_bytes(*parts: Array) -> Array:
    return np.asarray(sum((part & 0xFF) << (8 * place) for place, part in enumerate(parts)))


def _uniform(stream: Array, counter: Array) -> Array:
    """A number strictly between 0 and 1, from two rounds of the PCG hash."""

    def mix(x: Array) -> Array:
        state = x * np.uint32(747796405) + np.uint32(2891336453)
        word = ((state >> ((state >> 28) + 4)) ^ state) * np.uint32(277803737)
        return np.asarray((word >> 22) ^ word)

    bits = mix(mix(stream.astype(np.uint32)) + counter.astype(np.uint32))
    return np.asarray(((bits >> 9) + 0.5) / 2**23)


_NUMBERS = (DType.F32, DType.I32)
_ANY = (*_NUMBERS, DType.BOOL)

FUNCTIONS: dict[str, Function] = {
    "add": Function(2, np.add, _NUMBERS, commutes=True),
    "sub": Function(2, np.subtract, _NUMBERS),
    "mul": Function(2, np.multiply, _NUMBERS, commutes=True),
    "div": Function(2, np.divide),
    "quotient": Function(2, _quotient, (DType.I32,)),
    "remainder": Function(2, np.fmod, _NUMBERS),
    "product_remainder": Function(3, _product_remainder, (DType.I32,)),
    "max": Function(2, np.maximum, _NUMBERS, commutes=True),
    "min": Function(2, np.minimum, _NUMBERS, commutes=True),
    "pow": Function(2, np.power),
    "neg": Function(1, np.negative, _NUMBERS),
    "abs": Function(1, np.abs, _NUMBERS),
    "exp": Function(1, np.exp),
    "log": Function(1, np.log),
    "sqrt": Function(1, np.sqrt),
    "rsqrt": Function(1, lambda x: 1 / np.sqrt(x)),
    "sin": Function(1, np.sin),
    "cos": Function(1, np.cos),
    "tan": Function(1, np.tan),
    "atan": Function(1, np.arctan),
    "erf": Function(1, lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x)),
    "softplus": Function(1, lambda x: np.logaddexp(0, x)),
    "sign": Function(1, np.sign, _NUMBERS),
    "floor": Function(1, np.floor),
    "ceil": Function(1, np.ceil),
    "round": Function(1, np.rint),
    "round_f16": Function(1, _round_f16),
    "f16_operand": Function(1, _f16_operand),
    "ceil_ln2": Function(1, _ceil_ln2),
    "to_f16": Function(1, _rounding_to(Format.F16)),
    "to_bf16": Function(1, _rounding_to(Format.BF16)),
    "tanh": Function(1, np.tanh),
    "sigmoid": Function(1, _sigmoid),
    "relu": Function(1, lambda x: np.maximum(x, 0)),
    "silu": Function(1, _gated(_sigmoid)),
    "gelu": Function(1, _gated(_normal_below)),
    "gelu_approx": Function(1, _gated(_roughly_normal_below)),
    "finite_bias": Function(1, _finite_bias),
    "le": Function(2, np.less_equal, _NUMBERS, DType.BOOL),
    "lt": Function(2, np.less, _NUMBERS, DType.BOOL),
    "eq": Function(2, np.equal, _ANY, DType.BOOL, commutes=True),
    "and": Function(2, np.logical_and, (DType.BOOL,), commutes=True),
    "or": Function(2, np.logical_or, (DType.BOOL,), commutes=True),
    "not": Function(1, np.logical_not, (DType.BOOL,)),
    "bit_and": Function(2, np.bitwise_and, (DType.I32,), commutes=True),
    "bit_or": Function(2, np.bitwise_or, (DType.I32,), commutes=True),
    "where": Function(3, np.where, _ANY),
    "pack_bytes": Function(4, _pack_bytes, (DType.I32,)),
    "signed_byte": Function(2, lambda word, i: (word << (24 - 8 * i)) >> 24, (DType.I32,)),
    "to_bits": Function(1, lambda x: x.astype(np.float32).view(np.int32), gives=DType.I32),
    "from_bits": Function(1, lambda x: x.view(np.float32), (DType.I32,), DType.F32),
    "uniform": Function(2, _uniform, (DType.I32,), DType.F32),
    "copy": Function(1, np.copy, _ANY),
    "to_i32": Function(1, _to_i32, _ANY, DType.I32),
    "to_f32": Function(1, lambda x: x.astype(np.float64), _ANY, DType.F32),
}
