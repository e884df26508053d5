"""How each pointwise function is spelled.

`T` is the result's type, scalar or vector, and `I` and `U` are the integer types of its width.
"""

from rlx_studio.ir.functions import F16_MAX

_BUILT_IN = [
    "abs",
    "atan",
    "ceil",
    "cos",
    "exp",
    "floor",
    "log",
    "round",
    "sign",
    "sin",
    "sqrt",
    "tan",
]

INLINE = {name: f"{name}({{0}})" for name in _BUILT_IN} | {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "quotient": "{0} / {1}",
    "remainder": "{0} % {1}",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "neg": "-{0}",
    "rsqrt": "inverseSqrt({0})",
    "relu": "max({0}, {T}(0))",
    # Some drivers overflow inside tanh and return NaN.
    "tanh": "tanh(clamp({0}, {T}(-15), {T}(15)))",
    "sigmoid": "1.0 / (1.0 + exp(min(-{0}, {T}(87))))",
    "silu": "{0} / (1.0 + exp(min(-{0}, {T}(87))))",
    "round_f16": f"quantizeToF16(clamp({{0}}, {{T}}(-{F16_MAX}), {{T}}({F16_MAX})))",
    "le": "{0} <= {1}",
    "lt": "{0} < {1}",
    "eq": "{0} == {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "not": "!{0}",
    "where": "select({2}, {1}, {0})",
    "pack_bytes": "insertBits(insertBits(insertBits({0}, {1}, 8, 8), {2}, 16, 8), {3}, 24, 8)",
    "signed_byte": "({0} << {U}(24 - 8 * {1})) >> {U}(24)",
    "to_bits": "bitcast<{T}>({0})",
    "from_bits": "bitcast<{T}>({0})",
    "copy": "{0}",
    "to_i32": "{T}({0})",
    "to_f32": "{T}({0})",
}

# Abramowitz and Stegun's 7.1.26: erfc(z) for z >= 0, within 1.5e-7.
_ERFC = """let t = 1.0 / (1.0 + 0.3275911 * z);
    let series = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    let erfc = t * (0.254829592 + t * (-0.284496736 + t * series)) * exp(-z * z);"""

HELPERS = {
    "erf": f"""(x: T) -> T {{
        let z = min(abs(x), T(12));
        {_ERFC}
        return sign(x) * (1.0 - erfc);
    }}""",
    "gelu": f"""(x: T) -> T {{
        let z = min(abs(x) * 0.70710678, T(12));
        {_ERFC}
        return x * select(1.0 - 0.5 * erfc, 0.5 * erfc, x < T(0));
    }}""",
    # A GPU's log has an absolute error near 1, so small terms take the series instead.
    "softplus": """(x: T) -> T {
        let e = exp(-abs(x));
        let series = e * (1.0 - e * (0.5 - e * (0.33333333 - e * 0.25)));
        return max(x, T(0)) + select(log(1.0 + e), series, e < T(0.03));
    }""",
    "gelu_approx": """(x: T) -> T {
        let z = clamp(x, T(-9), T(9));
        return x / (1.0 + exp(-1.59576912 * (z + 0.044715 * z * z * z)));
    }""",
    "uniform": """(stream: I, counter: I) -> T {
        var word = U(stream);
        for (var turn = 0; turn < 2; turn++) {
            let state = (word + U(counter * turn)) * 747796405u + 2891336453u;
            word = ((state >> ((state >> U(28)) + 4u)) ^ state) * 277803737u;
            word = (word >> U(22)) ^ word;
        }
        return (T(word >> U(9)) + 0.5) / 8388608.0;
    }""",
    # The built-in is undefined for a base that is negative or zero.
    "pow": """(base: T, exponent: T) -> T {
        let magnitude = pow(select(base, abs(base), exponent == round(exponent)), exponent);
        let odd = fract(exponent * 0.5) == T(0.5);
        return select(select(magnitude, sign(base) * magnitude, odd), T(1), exponent == T(0));
    }""",
}
