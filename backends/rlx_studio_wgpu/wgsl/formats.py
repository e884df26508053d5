"""Decoders for the packed storage formats, whose planes `ir/weight_layout.py` lays out. They read
words, which needs no device feature.

A decoder gives the four values that start at `4 * at`. It works on symbolic indices and names its
parts, so neighbours in one function share their loads and scales: drivers do not find that.
"""

from collections.abc import Callable
from typing import NamedTuple

from rlx_studio.ir.index import Index
from rlx_studio.ir.types import Format

HELPERS = {
    # NVIDIA has one unit that converts bytes to floats and another for words, so each gets half.
    "low_bits": """(word: u32, mask: u32) -> vec4f {
        let bytes = unpack4xU8(word & (mask * 0x01010101u));
        let third = f32(word & (mask << 16u)) * 0x1p-16f;
        return vec4f(f32(word & mask), f32(bytes.y), third, f32(bytes.w));
    }""",
    "signed_bytes": """(word: u32) -> vec4f {
        return vec4f(bitcast<vec4i>(vec4u(word) << vec4u(24, 16, 8, 0)) >> vec4u(24));
    }""",
    # A block has eight groups of 32 values. Each has a 6-bit scale and a 6-bit minimum, and the
    # last four groups keep the top two bits of theirs above those of the first four.
    "scale_and_minimum": """(head: vec4u, group: u32) -> vec2f {
        let bytes = head.yzw >> vec3u(group % 4u * 8u);
        let nibbles = (bytes.zz >> vec2u(0, 4)) & vec2u(15);
        let late = nibbles | ((bytes.xy >> vec2u(2)) & vec2u(48));
        return unpack2x16float(head.x) * vec2f(select(bytes.xy & vec2u(63), late, group >= 4u));
    }""",
}


class Codes(NamedTuple):
    """Four values as the signed bytes of one word, and the size of their step."""

    word: str
    scale: str


class Decoded(NamedTuple):
    """Four values, as `levels * scale - minimum`. Neighbours share the last two, if any."""

    levels: str
    scale: str = ""
    minimum: str = ""
    codes: Codes | None = None
    """In a block format: the same levels for an integer dot product, with the same minimum."""

    @property
    def text(self) -> str:
        scaled = f"{self.levels} * {self.scale}" if self.scale else self.levels
        return f"{scaled} - {self.minimum}" if self.minimum else scaled


class Planes(NamedTuple):
    """One buffer's fields, as a function that is being printed reads them."""

    read: Callable[[str], str]
    offsets: dict[str, int]
    let: Callable[[str], str]
    number: Callable[[Index], str]
    functions: dict[str, str]

    def call(self, helper: str, *arguments: str) -> str:
        self.functions[helper] = f"fn {helper}{HELPERS[helper]}"
        return f"{helper}({', '.join(arguments)})"

    def element(self, index: Index) -> str:
        return self.let(self.read(self.number(index)))

    def quad(self, field: str, index: Index) -> str:
        """Four words at once."""
        return self.element(index + self.offsets[field] // 16)

    def word(self, field: str, index: Index) -> str:
        quad, within = (index + self.offsets[field] % 16 // 4).divmod(4)
        if not within.terms:
            return f"{self.quad(field, quad)}.{'xyzw'[within.offset]}"
        place = self.number(quad + self.offsets[field] // 16)
        return self.let(f"{self.read(place)}[{self.number(within)}]")

    def bits(self, field: str, index: Index, shift: Index) -> str:
        return self.let(f"{self.word(field, index)} >> ({self.number(shift)})")

    def half(self, field: str, index: Index) -> str:
        word, which = index.divmod(2)
        return self.let(f"unpack2x16float({self.word(field, word)})[{self.number(which)}]")


class FormatDecoder(NamedTuple):
    decode: Callable[[Planes, Index], Decoded]
    element: str = "vec4u"


def _f16(planes: Planes, at: Index) -> Decoded:
    words = planes.element(at)
    return Decoded(f"vec4f(unpack2x16float({words}.x), unpack2x16float({words}.y))")


def _bf16(planes: Planes, at: Index) -> Decoded:
    spread = f"{planes.element(at)}.xxyy << vec4u(16, 0, 16, 0)"
    return Decoded(f"bitcast<vec4f>(({spread}) & vec4u(0xffff0000))")


def _q8_0(planes: Planes, at: Index) -> Decoded:
    codes = Codes(planes.word("quants", at), planes.half("scale", at // 8))
    return Decoded(planes.call("signed_bytes", codes.word), codes.scale, codes=codes)


def _unsigned(planes: Planes, word: str, bits: int, scale: str, minimum: str) -> Decoded:
    mask = (1 << bits) - 1
    levels = planes.call("low_bits", word, f"{mask}u")
    codes = Codes(f"({word}) & {mask * 0x01010101:#010x}u", scale)
    return Decoded(levels, scale, planes.let(minimum), codes)


def _nibbles(planes: Planes, at: Index) -> str:
    return planes.bits("quants", at // 8 * 4 + at % 4, at // 4 % 2 * 4)


def _five_bits(planes: Planes, at: Index) -> str:
    """The product moves each of four adjacent top bits above the nibble of its own byte."""
    top = planes.bits("top_bits", at // 8, at % 8 * 4)
    return f"({_nibbles(planes, at)} & 0x0f0f0f0fu) | ((({top} & 15u) * 0x02040810u) & 0x10101010u)"


def _affine_steps(planes: Planes, at: Index) -> tuple[str, str]:
    steps = planes.let(f"unpack2x16float({planes.word('head', at // 8)})")
    return f"{steps}.x", f"-{steps}.y"


def _q4_0(planes: Planes, at: Index) -> Decoded:
    nibbles, scale = _nibbles(planes, at), planes.half("scale", at // 8)
    return _unsigned(planes, nibbles, 4, scale, f"{scale} * 8.0")


def _q4_1(planes: Planes, at: Index) -> Decoded:
    return _unsigned(planes, _nibbles(planes, at), 4, *_affine_steps(planes, at))


def _q5_0(planes: Planes, at: Index) -> Decoded:
    scale = planes.half("scale", at // 8)
    return _unsigned(planes, _five_bits(planes, at), 5, scale, f"{scale} * 16.0")


def _q5_1(planes: Planes, at: Index) -> Decoded:
    return _unsigned(planes, _five_bits(planes, at), 5, *_affine_steps(planes, at))


def _k_nibbles(planes: Planes, at: Index) -> str:
    return planes.bits("quants", at // 16 * 8 + at % 8, at // 8 % 2 * 4)


def _k_steps(planes: Planes, at: Index) -> tuple[str, str]:
    head, group = planes.quad("head", at // 64), planes.number(at // 8 % 8)
    steps = planes.let(planes.call("scale_and_minimum", head, group))
    return f"{steps}.x", f"{steps}.y"


def _q4_k(planes: Planes, at: Index) -> Decoded:
    return _unsigned(planes, _k_nibbles(planes, at), 4, *_k_steps(planes, at))


def _q5_k(planes: Planes, at: Index) -> Decoded:
    high = planes.bits("top_bits", at // 64 * 8 + at % 8, at // 8 % 8)
    joined = f"({_k_nibbles(planes, at)} & 0x0f0f0f0fu) | (({high} & 0x01010101u) << 4u)"
    return _unsigned(planes, joined, 5, *_k_steps(planes, at))


def _q6_k(planes: Planes, at: Index) -> Decoded:
    low = planes.bits("quants", at // 32 * 16 + at % 16, at // 16 % 2 * 4)
    high = planes.bits("top_bits", at // 32 * 8 + at % 8, at // 8 % 4 * 2)
    byte = planes.bits("group_scales", at // 16, at // 4 % 4 * 8)
    scale = planes.let(
        f"{planes.half('scale', at // 64)} * f32(bitcast<i32>({byte} << 24u) >> 24u)"
    )
    joined = f"({low} & 0x0f0f0f0fu) | (({high} & 0x03030303u) << 4u)"
    return _unsigned(planes, joined, 6, scale, f"{scale} * 32.0")


FORMATS = {
    Format.F16: FormatDecoder(_f16, element="vec2u"),
    Format.BF16: FormatDecoder(_bf16, element="vec2u"),
    Format.Q8_0: FormatDecoder(_q8_0),
    Format.Q4_0: FormatDecoder(_q4_0),
    Format.Q4_1: FormatDecoder(_q4_1),
    Format.Q5_0: FormatDecoder(_q5_0),
    Format.Q5_1: FormatDecoder(_q5_1),
    Format.Q4_K: FormatDecoder(_q4_k),
    Format.Q5_K: FormatDecoder(_q5_k),
    Format.Q6_K: FormatDecoder(_q6_k),
}
