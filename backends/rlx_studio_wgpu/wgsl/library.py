"""WGSL for the functions whose built-in is missing, loose, or undefined for some arguments.

`F`, `I`, `U` and `B` are the float, integer and boolean types of one width, scalar or vector, and
`name_F` is another function of that width. NaN is told by its bits, since a driver may fold
`x != x` away.
"""

import math
from collections.abc import Iterable

from rlx_studio.ir.functions import DEEPEST_BIAS, F16_MAX, MASKED

_INFINITY, _NAN = "0x7f800000u", "0x7fc00000u"

_TURNS_PER_RADIAN = "0u, 0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u"
_TURNS_PER_RADIAN += ", 0x4f10e410u, 0x7f9458eau"
"""1 / 2π in binary, with the point after the second word."""


def _series(x: str, coefficients: Iterable[float]) -> str:
    """A polynomial in x, lowest power first."""
    first, *rest = coefficients
    return f"({first:.9e} + {x} * {_series(x, rest)})" if rest else f"({first:.9e})"


_SINE = _series("r * r", ((-1) ** n / math.factorial(2 * n + 1) for n in range(5)))
_COSINE = _series("r * r", ((-1) ** n / math.factorial(2 * n) for n in range(6)))
_ARCTANGENT = _series("t * t", ((-1) ** n / (2 * n + 1) for n in range(8)))
_LOG2 = _series("s * s", (2 / math.log(2) / (2 * n + 1) for n in range(5)))
_TANH = _series("x * x", (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835))
_ERF = _series(
    "x * x", ((-1) ** n * 2 / math.pi**0.5 / math.factorial(n) / (2 * n + 1) for n in range(6))
)

LANE_BY_LANE = {"sin", "cos", "tan", "remainder"}
"""These are written for scalars alone."""

LIBRARY = {
    "with_bits": """(bits: U) -> F {
        return bitcast<F>(bits);
    }""",
    "is_nan": f"""(x: F) -> B {{
        return (bitcast<U>(x) & U(0x7fffffffu)) > U({_INFINITY});
    }}""",
    "is_finite": f"""(x: F) -> B {{
        return (bitcast<U>(x) & U(0x7fffffffu)) < U({_INFINITY});
    }}""",
    "signed_as": """(magnitude: F, x: F) -> F {
        return bitcast<F>(bitcast<U>(magnitude) | (bitcast<U>(x) & U(0x80000000u)));
    }""",
    # A finite float in the place that x has among all floats, with NaN above infinity. Moving each
    # two steps towards zero makes the room, and leaves the lowest float below every rank.
    "rank": """(x: F) -> F {
        let magnitude = clamp(bitcast<U>(x) & U(0x7fffffffu), U(2), U(0x7f800001u)) - 2u;
        return signed_as_F(bitcast<F>(magnitude), select(x, F(1), is_nan_F(x)));
    }""",
    "with_rank": f"""(rank: F) -> F {{
        let x = select(bitcast<F>(bitcast<U>(rank) + 2u), F(0), rank == F(0));
        return select(x, with_bits_F(U({_NAN})), is_nan_F(x));
    }}""",
    "eq": """(a: F, b: F) -> B {
        return (a == b) & !is_nan_F(a);
    }""",
    "max": """(a: F, b: F) -> F {
        return select(max(a, b), a + b, is_nan_F(a) | is_nan_F(b));
    }""",
    "min": """(a: F, b: F) -> F {
        return select(min(a, b), a + b, is_nan_F(a) | is_nan_F(b));
    }""",
    # As integers, the bits of the negative numbers lie at or below those of minus infinity.
    "relu": """(x: F) -> F {
        return select(x, F(0), bitcast<I>(x) <= I(-0x800000));
    }""",
    "sign": """(x: F) -> F {
        return select(sign(x), x, is_nan_F(x));
    }""",
    "to_i32": """(x: F) -> I {
        return select(select(I(x), I(2147483647), x >= F(2147483648.0)), I(0), is_nan_F(x));
    }""",
    # quantizeToF16 may round either way, and may drop the subnormal halves.
    "round_f16": f"""(x: F) -> F {{
        let held = clamp(x, F(-{F16_MAX}), F({F16_MAX}));
        let step = max(bitcast<U>(held) & U({_INFINITY}), U(113u << 23u)) - (10u << 23u);
        let steps = round(held * bitcast<F>((254u << 23u) - step));
        return select(x, steps * bitcast<F>(step), is_finite_F(x));
    }}""",
    "to_f16": f"""(x: F) -> F {{
        let infinity = signed_as_F(with_bits_F(U({_INFINITY})), x);
        return select(round_f16_F(x), infinity, (abs(x) >= F(65520)) & is_finite_F(x));
    }}""",
    "f16_operand": f"""(x: F) -> F {{
        return select(with_bits_F(U({_NAN})), round_f16_F(x), abs(x) < F(65520));
    }}""",
    "nan_unless_finite": f"""(x: F) -> F {{
        return select(with_bits_F(U({_NAN})), x, is_finite_F(x));
    }}""",
    "ceil_ln2": f"""(x: F) -> F {{
        let octaves = x * {1 / math.log(2)};
        let step = clamp(ceil(octaves) - octaves, F(0), F(1)) * {math.log(2)};
        return select(x, x + step, abs(x) < F(1e30));
    }}""",
    "to_bf16": """(x: F) -> F {
        let bits = bitcast<U>(x);
        let rounded = (bits + U(0x7fffu) + ((bits >> U(16)) & U(1))) & U(0xffff0000u);
        return select(bitcast<F>(rounded), x, is_nan_F(x));
    }""",
    "finite_bias": f"""(x: F) -> F {{
        let depth = max((x - F({MASKED})) * 1e-5, F({DEEPEST_BIAS}));
        return select(x, depth + F({MASKED}), x < F({MASKED}));
    }}""",
    "sigmoid": """(x: F) -> F {
        return select(1.0 / (1.0 + exp(-x)), F(0), x < F(-87));
    }""",
    "silu": """(x: F) -> F {
        return select(x / (1.0 + exp(-x)), F(0), x < F(-87));
    }""",
    "gelu_approx": """(x: F) -> F {
        return select(x / (1.0 + exp(-1.59576912 * (x + 0.044715 * x * x * x))), F(0), x < F(-9));
    }""",
    # Abramowitz and Stegun's 7.1.26, for z >= 0: within 1.5e-7.
    "erfc": """(z: F) -> F {
        let t = 1.0 / (1.0 + 0.3275911 * z);
        let series = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
        return t * (0.254829592 + t * (-0.284496736 + t * series)) * exp(-z * z);
    }""",
    "gelu": """(x: F) -> F {
        let tail = 0.5 * erfc_F(min(abs(x) * 0.70710678, F(9)));
        return select(x * select(1.0 - tail, tail, x < F(0)), F(0), x < F(-12));
    }""",
    "erf": f"""(x: F) -> F {{
        let far = signed_as_F(1.0 - erfc_F(min(abs(x), F(9))), x);
        return select(select(far, x * {_ERF}, abs(x) < F(0.5)), x, is_nan_F(x));
    }}""",
    "tanh": f"""(x: F) -> F {{
        let far = signed_as_F(1.0 - 2.0 / (1.0 + exp(2.0 * min(abs(x), F(15)))), x);
        return select(select(far, x * {_TANH}, abs(x) < F(0.25)), x, is_nan_F(x));
    }}""",
    # The built-in's error is absolute, so near 1 it has no right digit, and not even a right sign.
    "log2": f"""(x: F) -> F {{
        let bits = bitcast<I>(x);
        let exponent = (bits - 0x3f3504f3) >> U(23);
        let mantissa = bitcast<F>(bits - (exponent << U(23)));
        let s = (mantissa - 1.0) / (mantissa + 1.0);
        let positive = select(x, F(exponent) + s * {_LOG2}, is_finite_F(x));
        let signed = select(positive, with_bits_F(U({_NAN})), bits < I(0));
        return select(signed, with_bits_F(U(0xff800000u)), (bits & I(0x7f800000)) == I(0));
    }}""",
    "log": """(x: F) -> F {
        return log2_F(x) * 0.693147181;
    }""",
    "softplus": """(x: F) -> F {
        let e = exp(-abs(x));
        let series = e * (1.0 - e * (0.5 - e * (0.33333333 - e * 0.25)));
        return relu_F(x) + select(log_F(1.0 + e), series, e < F(0.03));
    }""",
    "pow": f"""(base: F, exponent: F) -> F {{
        let size = select(exp2(exponent * log2_F(abs(base))), F(1), eq_F(abs(base), F(1)));
        let odd = (fract(exponent * 0.5) == F(0.5)) & is_finite_F(exponent);
        let complex = (base < F(0)) & is_finite_F(base) & !eq_F(exponent, round(exponent));
        let real = select(size, signed_as_F(size, base), odd);
        let power = select(real, with_bits_F(U({_NAN})), complex);
        return select(select(power, base, eq_F(exponent, F(1))), F(1), eq_F(exponent, F(0)));
    }}""",
    "atan": f"""(x: F) -> F {{
        let steep = abs(x) > F(1);
        let slope = select(abs(x), 1.0 / min(abs(x), F(1e30)), steep);
        let turned = slope > F(0.41421356);
        let t = select(slope, (slope - 1.0) / (slope + 1.0), turned);
        let angle = t * {_ARCTANGENT} + select(F(0), F(0.785398163), turned);
        return select(signed_as_F(select(angle, 1.57079633 - angle, steep), x), x, is_nan_F(x));
    }}""",
    "uniform": """(stream: I, counter: I) -> F {
        var word = U(stream);
        for (var turn = 0; turn < 2; turn++) {
            let state = (word + U(counter * turn)) * 747796405u + 2891336453u;
            word = ((state >> ((state >> U(28)) + 4u)) ^ state) * 277803737u;
            word = (word >> U(22)) ^ word;
        }
        return (F(word >> U(9)) + 0.5) / 8388608.0;
    }""",
    # The built-ins are defined from -π to π alone. Here the mantissa is multiplied, in integers,
    # by the 96 bits of 1 / 2π that decide the fraction of a turn.
    "sin_cos": f"""(x: F) -> vec2f {{
        var words = array({_TURNS_PER_RADIAN});
        let bits = bitcast<u32>(x);
        let first = max((bits >> 23u) & 255u, 86u) - 86u;
        let at = first / 32u;
        let early = vec3u(words[at], words[at + 1u], words[at + 2u]) << vec3u(first % 32u);
        let late = vec3u(words[at + 1u], words[at + 2u], words[at + 3u]) >> vec3u(1u);
        let window = early | (late >> vec3u(31u - first % 32u));
        let mantissa = (bits & 0x7fffffu) | 0x800000u;
        let small = vec2u(mantissa & 0xffffu, mantissa >> 16u);
        let lower = window & vec3u(0xffffu);
        let upper = window >> vec3u(16u);
        let middle = small.x * upper + ((small.x * lower) >> vec3u(16u));
        let across = small.y * lower + (middle & vec3u(0xffffu));
        let carried = small.y * upper + (middle >> vec3u(16u)) + (across >> vec3u(16u));
        let low = mantissa * window.y + carried.z;
        let high = mantissa * window.x + carried.y + u32(low < carried.z);
        let quarters = (high + 0x20000000u) >> 30u;
        let rest = f32(bitcast<i32>(high - (quarters << 30u) + (low >> 31u)));
        let reduced = (rest + f32(bitcast<i32>(low)) / 4294967296.0) * {math.tau / 2**32:.9e};
        let r = select(reduced, abs(x), abs(x) < 0.5);
        let near = vec2f(r * {_SINE}, {_COSINE});
        let turned = select(near, vec2f(near.y, -near.x), quarters % 2u == 1u);
        let both = select(turned, -turned, quarters >= 2u) * vec2f(signed_as_F(1.0, x), 1.0);
        return select(vec2f(with_bits_F({_NAN})), both, is_finite_F(x));
    }}""",
    "sin": """(x: F) -> F {
        return sin_cos_F(x).x;
    }""",
    "cos": """(x: F) -> F {
        return sin_cos_F(x).y;
    }""",
    "tan": """(x: F) -> F {
        let both = sin_cos_F(x);
        return both.x / both.y;
    }""",
    # The operator rounds the quotient first. This is long division of the mantissas.
    "remainder": f"""(a: F, b: F) -> F {{
        let bits = bitcast<vec2u>(vec2f(a, b)) & vec2u(0x7fffffffu);
        let exponents = bits >> vec2u(23u);
        let mantissas = (bits & vec2u(0x7fffffu)) | vec2u(0x800000u);
        var rest = mantissas.x % mantissas.y;
        for (var done = exponents.y; done < exponents.x; done += 8u) {{
            rest = (rest << min(exponents.x - done, 8u)) % mantissas.y;
        }}
        let shifted = bitcast<i32>(f32(rest)) + ((i32(exponents.y) - 150) << 23u);
        let size = select(0.0, bitcast<f32>(shifted), rest > 0u && shifted >= 0x800000);
        let defined = is_finite_F(a) && !is_nan_F(b) && exponents.y > 0u;
        let result = select(signed_as_F(size, a), a, bits.x < bits.y);
        return select(with_bits_F({_NAN}), result, defined);
    }}""",
    # In a function, a divisor of zero is no error even where it is a constant.
    "quotient": """(a: I, b: I) -> I {
        return a / b;
    }""",
    "integer_remainder": """(a: I, b: I) -> I {
        return select(a - a / b * b, I(0), b == I(0));
    }""",
    # Long multiplication of the magnitudes, a bit at a time. No sum reaches twice the divisor.
    "product_remainder": """(a: I, b: I, divisor: I) -> I {
        let modulus = max(bitcast<U>(abs(divisor)), U(1));
        var term = bitcast<U>(abs(a)) % modulus;
        var total = U(0);
        for (var bits = bitcast<U>(abs(b)); any(bits != U(0)); bits >>= U(1)) {
            total = (total + term * (bits & U(1))) % modulus;
            term = (term + term) % modulus;
        }
        return bitcast<I>(total) * sign(a) * sign(b);
    }""",
}
