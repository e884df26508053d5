"""Each pointwise function over its whole domain, against the C library and Python's integers."""

import ctypes
import ctypes.util
import math
import operator
import re
import struct
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from rlx_studio.ir.functions import FUNCTIONS
from rlx_studio.ir.types import DType
from rlx_studio.lab.selftest.case import Tolerance
from rlx_studio.lab.selftest.functions import TOLERANCES, arguments
from support.graphs import Sketch, both_backends, profile

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
LARGEST = float(np.finfo(np.float32).max)


def c(name):
    function = getattr(LIBM, name)
    function.restype = ctypes.c_double
    return lambda *values: function(*map(ctypes.c_double, values))


exp, erfc = c("exp"), c("erfc")


def divided(a, b):
    return a / b if b else a * math.copysign(math.inf, b)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def gated(gate):
    return lambda x: 0.0 if x == -math.inf else x * gate(x)


def unless_nan(function):
    return lambda *values: math.nan if any(map(math.isnan, values)) else function(*values)


def as_half(x):
    held = max(-65504, min(x, 65504)) if math.isfinite(x) else x
    return struct.unpack("e", struct.pack("e", held))[0]


def to_bits_of_precision(bits, least_exponent, largest):
    def rounded(x):
        if not math.isfinite(x):
            return x
        step = 2.0 ** (max(math.frexp(x)[1], least_exponent) - bits)
        nearest = round(x / step) * step
        return nearest if abs(nearest) <= largest else math.copysign(math.inf, x)

    return rounded


def wrapped(function):
    return lambda *values: (function(*values) + 2**31) % 2**32 - 2**31


def pcg(x):
    state = (x * 747796405 + 2891336453) % 2**32
    word = ((state >> ((state >> 28) + 4)) ^ state) * 277803737 % 2**32
    return (word >> 22) ^ word


ON_ANY = {
    "eq": operator.eq,
    "le": operator.le,
    "lt": operator.lt,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "where": lambda condition, a, b: a if condition else b,
    "copy": lambda x: x,
    "to_f32": float,
    "to_i32": lambda x: 0 if math.isnan(x) else int(max(-(2**31), min(x, 2**31 - 1))),
    "max": unless_nan(max),
    "min": unless_nan(min),
    "sign": unless_nan(lambda x: (x > 0) - (x < 0)),
}
ARITHMETIC = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")}
FROM_C = "exp log sqrt sin cos tan atan erf tanh floor ceil pow"
ON_FLOATS = {
    **ARITHMETIC,
    **{name: c(name) for name in FROM_C.split()},
    "div": divided,
    "remainder": c("fmod"),
    "round": c("rint"),
    "rsqrt": lambda x: divided(1, c("sqrt")(x)),
    "relu": unless_nan(lambda x: max(x, 0)),
    "sigmoid": sigmoid,
    "softplus": lambda x: x if x > 50 else c("log1p")(exp(x)),
    "silu": gated(sigmoid),
    "gelu": gated(lambda x: erfc(-x / math.sqrt(2)) / 2),
    "gelu_approx": gated(lambda x: (1 + math.tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2),
    "round_f16": as_half,
    "to_f16": to_bits_of_precision(11, -13, 65504),
    "f16_operand": lambda x: float(np.float16(x)) if abs(x) < 65520 else math.nan,
    "ceil_ln2": lambda x: math.ceil(x / math.log(2)) * math.log(2) if math.isfinite(x) else x,
    "to_bf16": to_bits_of_precision(8, -125, 255 * 2.0**120),
    "finite_bias": unless_nan(lambda x: x if x >= -1e30 else -1e30 - min(1e34, (-1e30 - x) / 1e5)),
    "to_bits": lambda x: struct.unpack("i", struct.pack("f", x))[0],
}
ON_INTEGERS = {
    **{name: wrapped(function) for name, function in ARITHMETIC.items()},
    "quotient": wrapped(lambda a, b: int(Fraction(a, b)) if b else a),
    "remainder": lambda a, b: a - b * int(Fraction(a, b)) if b else 0,
    "product_remainder": lambda a, b, m: a * b - m * int(Fraction(a * b, m)) if m else 0,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "pack_bytes": lambda *parts: struct.unpack("<i", bytes(x % 256 for x in parts))[0],
    "signed_byte": lambda word, i: struct.unpack("4b", struct.pack("<i", word))[i],
    "from_bits": lambda x: struct.unpack("f", struct.pack("i", x))[0],
    "uniform": lambda a, b: ((pcg((pcg(a % 2**32) + b) % 2**32) >> 9) + 0.5) / 2**23,
}


def assert_defined(name, dtype, given, got):
    formula = ON_ANY.get(name) or (ON_FLOATS if dtype is DType.F32 else ON_INTEGERS)[name]
    points = list(zip(*(x.tolist() for x in given), strict=True))
    expected = np.array([formula(*point) for point in points])
    misses = TOLERANCES.get(name, Tolerance()).misses(got, expected)
    assert [(points[i], got[i], expected[i]) for i in np.flatnonzero(misses)[:5]] == []


@both_backends
@pytest.mark.parametrize(
    ("name", "dtype"), [(name, x) for name, function in FUNCTIONS.items() for x in function.takes]
)
def test_over_its_whole_domain(name, dtype, backend):
    s, given = Sketch(), arguments(name, dtype)
    first, *others = (s.given(x)[0] for x in given)
    (got,) = s.run(s.compile(first.map(name, *others)), backend=backend)
    assert_defined(name, dtype, given, got)


@both_backends
@pytest.mark.parametrize("folding", [True, False])
def test_of_constants_alone_even_where_wgsl_would_refuse_the_expression(folding, backend):
    calls = [
        ("mul", DType.F32, 1e30, 1e30),
        ("div", DType.F32, 1.0, 0.0),
        ("sqrt", DType.F32, -1.0),
        ("exp", DType.F32, 100.0),
        ("log", DType.F32, 0.0),
        ("pow", DType.F32, -2.0, 3.0),
        ("sin", DType.F32, 2.0**100),
        ("to_i32", DType.F32, 1e30),
        ("quotient", DType.I32, 7, 0),
        ("add", DType.I32, 2**31 - 1, 1),
        ("neg", DType.I32, -(2**31)),
    ]
    s, outputs = Sketch(), []
    for name, dtype, *values in calls:
        first, *others = (s.constant(x, dtype) for x in values)
        outputs.append(first.map(name, *others))
    compilation = s.compile(*outputs, using=profile(passes__constant_folding=folding))
    for (name, dtype, *values), got in zip(calls, s.run(compilation, backend=backend), strict=True):
        assert_defined(name, dtype, [np.array([x]) for x in values], got.ravel())


@both_backends
def test_constants_keep_every_bit(backend):
    """0x15ae43fd is the float whose shortest decimal, read as a double first, gives another."""
    words = [0x7F7FFFFF, 0xFF7FFFFF, 0x7F7FFFFE, 0x7F800000, 0xFF800000, 0x00800000, 0x15AE43FD]
    words += [0x3DCCCCCD, 0x3F800001, 0x4B800001, 0x7FC00000, 0x00000001]
    s, values = Sketch(), np.array(words, np.uint32).view(np.float32).tolist()
    bits = s.concat([s.constant(x).map("to_bits").reshape(1) for x in values], axis=0)
    compilation = s.compile(bits, using=profile(passes__constant_folding=False))
    assert s.run(compilation, backend=backend)[0].view(np.uint32).tolist() == words


@both_backends
def test_nan_is_found_by_comparing_a_value_with_itself(backend):
    s = Sketch()
    x, _ = s.given(np.array([1, np.nan, np.inf, -np.nan]))
    (got,) = s.run(s.compile(x.map("eq", x).map("not")), backend=backend)
    assert got.tolist() == [0, 1, 0, 1]


def test_the_manual_gives_each_function_its_tolerance():
    page = (Path(__file__).parents[2] / "docs" / "numerics.md").read_text("utf-8")
    stated = {"quotient": 0}
    for names, figure in re.findall(r"^\| (`.+`) \| (Exact|[\d.e-]+)", page, re.M):
        stated |= dict.fromkeys(
            re.findall(r"\w+", names), 0 if figure == "Exact" else float(figure)
        )
    assert stated == {name: TOLERANCES.get(name, Tolerance()).relative for name in FUNCTIONS}
