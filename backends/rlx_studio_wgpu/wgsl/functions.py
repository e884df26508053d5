"""Pointwise functions and constants, as WGSL spells them."""

import re
from collections.abc import MutableMapping, Sequence

import numpy as np

from rlx_studio.ir.types import DType
from rlx_studio.schedule.sizes import LANES
from rlx_studio_wgpu.wgsl.library import LANE_BY_LANE, LIBRARY
from rlx_studio_wgpu.wgsl.text import Code, type_name

Definitions = MutableMapping[str, str]
"""A shader's functions by name. Spelling a call adds those that it needs."""

_BUILT_IN = ["abs", "ceil", "exp", "floor", "round", "sqrt"]

_INLINE = {name: f"{name}({{0}})" for name in _BUILT_IN} | {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "rsqrt": "inverseSqrt({0})",
    "le": "{0} <= {1}",
    "lt": "{0} < {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "bit_and": "{0} & {1}",
    "bit_or": "{0} | {1}",
    "not": "!{0}",
    "where": "select({2}, {1}, {0})",
    "pack_bytes": "insertBits(insertBits(insertBits({0}, {1}, 8, 8), {2}, 16, 8), {3}, 24, 8)",
    "signed_byte": "({0} << {U}(24 - 8 * {1})) >> {U}(24)",
    "to_bits": "bitcast<{I}>({0})",
    "from_bits": "bitcast<{F}>({0})",
    "copy": "{0}",
    "to_f32": "{F}({0})",
}

_INLINE_UNLESS_ON_FLOATS = {
    "eq": "{0} == {1}",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "sign": "sign({0})",
    "to_i32": "{I}({0})",
}

_TYPES = {
    vector: {
        "F": type_name(DType.F32, vector),
        "I": type_name(DType.I32, vector),
        "U": "vec4u" if vector else "u32",
        "B": type_name(DType.BOOL, vector),
    }
    for vector in (False, True)
}


def call(function: str, arguments: Sequence[Code], definitions: Definitions) -> str:
    """One of the IR's functions or the library's, on vectors if any argument is one."""
    vector = any(argument.vector for argument in arguments)
    inline = _INLINE.get(function)
    if arguments[0].dtype is not DType.F32:
        inline = inline or _INLINE_UNLESS_ON_FLOATS.get(function)
        function = "integer_remainder" if function == "remainder" else function
    if vector and function in LANE_BY_LANE:
        lanes = (call(function, [x.lane(i) for x in arguments], definitions) for i in range(LANES))
        return f"vec4f({', '.join(lanes)})"
    texts = [(argument.widened() if vector else argument).text for argument in arguments]
    if inline:
        return inline.format(*texts, **_TYPES[vector])
    return f"{_define(function, vector, definitions)}({', '.join(texts)})"


def literal(value: float, dtype: DType, definitions: Definitions) -> str:
    """Exactly this value. What no WGSL literal gives in every compiler is made from its bits."""
    if dtype is DType.BOOL:
        return "true" if value else "false"
    if dtype is DType.I32:
        return f"{int(value)}i" if value >= 0 else f"i32({int(value)})"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    text, limits = str(single), np.finfo(np.float32)
    is_normal = float(limits.smallest_normal) <= abs(float(text)) <= float(limits.max)
    # Dawn reads a literal as a double first, and so rounds it twice.
    if value == 0 or (is_normal and np.float32(float(text)) == single):
        return f"({text}f)" if text.startswith("-") else f"{text}f"
    return f"{_define('with_bits', False, definitions)}({int(single.view(np.uint32)):#x}u)"


def _define(function: str, vector: bool, definitions: Definitions) -> str:
    types = _TYPES[vector]
    name = f"{function}_{types['F']}"
    if name not in definitions:
        text = re.sub(r"(\w+)_F\b", lambda x: _define(x[1], vector, definitions), LIBRARY[function])
        definitions[name] = f"fn {name}" + re.sub(r"\b[FIUB]\b", lambda x: types[x[0]], text)
    return name
