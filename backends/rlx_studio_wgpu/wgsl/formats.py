"""Storage formats that a load decodes. They are read as words, which needs no device feature.

A block of 34 or 210 bytes would leave most blocks between words, so each field of a block goes
into a plane of its own: that field of every block, end to end. The buffer grows no larger.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlx_studio.ir.types import Array, DType, Type

_HELPERS = {
    "low_bits": """(word: u32, mask: u32) -> vec4f {
        return vec4f((vec4u(word) >> vec4u(0, 8, 16, 24)) & vec4u(mask));
    }""",
    "signed_bytes": """(word: u32) -> vec4f {
        return vec4f(bitcast<vec4i>(vec4u(word) << vec4u(24, 16, 8, 0)) >> vec4u(24));
    }""",
}


class Format(NamedTuple):
    fields: dict[str, int]
    """The bytes of each field, in the order in which a block holds them."""
    decode: str
    """Returns the four values that start at `4 * at`. It indexes each field's plane by name."""
    element: str = "u32"

    def planes(self, encoded: Array) -> Iterator[tuple[int, Array]]:
        """Each plane of these blocks, with its byte offset in the buffer."""
        blocks = encoded.reshape(-1, sum(self.fields.values()))
        offsets = self._offsets(len(blocks))
        columns = np.split(blocks, np.cumsum(list(self.fields.values()))[:-1], axis=1)
        return zip(map(offsets.__getitem__, self.fields), columns, strict=True)

    def functions(self, name: str, buffer: str, held: Type) -> dict[str, str]:
        """The function that reads one buffer, after the helpers that it calls."""
        body = self.decode
        for field, offset in self._offsets(held.size // held.dtype.block.values).items():
            start = f"{offset // 4}u + " if offset else ""
            body = re.sub(rf"\b{field}\[", f"{buffer}[{start}", body)
        helpers = {x: f"fn {x}{text}" for x, text in _HELPERS.items() if f"{x}(" in body}
        return helpers | {name: f"fn {name}(at: u32) -> vec4f {{\n{body}\n}}"}

    def _offsets(self, blocks: int) -> dict[str, int]:
        """The widest fields come first, so only the last plane can end within a word."""
        offsets, end = {}, 0
        for field, nbytes in sorted(self.fields.items(), key=lambda item: -item[1]):
            offsets[field], end = end, end + nbytes * blocks
        return offsets


# A block has eight groups of 32 values. Each has a 6-bit scale and a 6-bit minimum, and the last
# four groups keep the top two bits of theirs above those of the first four.
_K_GROUP = """let group = at / 8u % 8u;
    let first = at / 64u * 4u;
    let shift = group % 4u * 8u;
    let early = vec2u(head[first + 1u], head[first + 2u]) >> vec2u(shift);
    let nibbles = (vec2u(head[first + 3u] >> shift) >> vec2u(0, 4)) & vec2u(15);
    let late = nibbles | ((early >> vec2u(2)) & vec2u(48));
    let steps = unpack2x16float(head[first]) * vec2f(select(early & vec2u(63), late, group >= 4u));
    let low = (quants[at / 16u * 8u + at % 8u] >> (group % 2u * 4u)) & 0x0f0f0f0fu;"""

FORMATS = {
    DType.F16: Format(
        {"halves": 2},
        """let words = halves[at];
        return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));""",
        element="vec2u",
    ),
    DType.BF16: Format(
        {"halves": 2},
        "return bitcast<vec4f>((halves[at].xxyy << vec4u(16, 0, 16, 0)) & vec4u(0xffff0000));",
        element="vec2u",
    ),
    DType.Q8_0: Format(
        {"scale": 2, "quants": 32},
        "return unpack2x16float(scale[at / 16u])[at / 8u % 2u] * signed_bytes(quants[at]);",
    ),
    DType.Q4_0: Format(
        {"scale": 2, "quants": 16},
        """let levels = low_bits(quants[at / 8u * 4u + at % 4u] >> (at & 4u), 15u);
        return unpack2x16float(scale[at / 16u])[at / 8u % 2u] * (levels - 8.0);""",
    ),
    DType.Q4_K: Format(
        {"head": 16, "quants": 128},
        f"""{_K_GROUP}
        return steps.x * low_bits(low, 15u) - steps.y;""",
    ),
    DType.Q5_K: Format(
        {"head": 16, "top_bits": 32, "quants": 128},
        f"""{_K_GROUP}
        let high = (top_bits[at / 64u * 8u + at % 8u] >> group) & 0x01010101u;
        return steps.x * low_bits(low | (high << 4u), 31u) - steps.y;""",
    ),
    DType.Q6_K: Format(
        {"quants": 128, "top_bits": 64, "group_scales": 16, "scale": 2},
        """let quarter = at / 8u % 4u;
        let low = (quants[at / 32u * 16u + at % 16u] >> (quarter / 2u * 4u)) & 0x0f0f0f0fu;
        let high = (top_bits[at / 32u * 8u + at % 8u] >> (quarter * 2u)) & 0x03030303u;
        let group_scale = bitcast<i32>(group_scales[at / 16u] << (24u - at / 4u % 4u * 8u)) >> 24u;
        let size = unpack2x16float(scale[at / 128u])[at / 64u % 2u] * f32(group_scale);
        return size * (low_bits(low | (high << 4u), 63u) - 32.0);""",
    ),
}
