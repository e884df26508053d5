"""Int8 block quantisation of activations and caches: four codes a word, then a word of scale."""

from dataclasses import dataclass

from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Defined
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.primitives import Pad

LARGEST_CODE = 127
_SMALLEST_SCALE = 1e-30


def _words(block: int) -> int:
    return -(-block // 4)


@dataclass(frozen=True)
class Quantise(Defined):
    """Each block of the last axis, scaled so that its largest magnitude is `LARGEST_CODE`."""

    block: int

    def define(self, *operands: Value) -> Value:
        (x,) = operands
        rows = x.reshape(-1, x.shape[-1]).apply(Pad(((0, 0), (0, -x.shape[-1] % self.block))))
        blocks, words = rows.reshape(-1, self.block), _words(self.block)
        scale = blocks.map("abs").reduce("max") / LARGEST_CODE
        codes = (blocks / scale.map("max", _SMALLEST_SCALE)).map("round").map("to_i32")
        fours = codes.apply(Pad(((0, 0), (0, 4 * words - self.block)))).reshape(-1, 4)
        first, *others = (fours.narrow(1, place, 1) for place in range(4))
        packed = first.map("pack_bytes", *others).reshape(-1, words)
        return x.builder.concat([packed, scale.map("to_bits")], -1).reshape(*x.shape[:-1], -1)


@dataclass(frozen=True)
class Dequantise(Defined):
    """The values again. It is never a launch: each reader decodes as it loads."""

    block: int
    width: int

    def define(self, *operands: Value) -> Value:
        (packed,), words = operands, _words(self.block)
        blocks = packed.reshape(-1, words + 1)
        fours = blocks.narrow(1, 0, words).reshape(-1, words, 1)
        codes = fours.map("signed_byte", packed.builder.add(Iota(4))).reshape(-1, 4 * words)
        values = codes.narrow(1, 0, self.block).map("to_f32")
        scaled = values * blocks.narrow(1, words, 1).map("from_bits")
        return scaled.reshape(*packed.shape[:-1], -1).narrow(-1, 0, self.width)
