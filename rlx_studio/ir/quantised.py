"""The ops of a model that is quantised in its own file. Its integer codes travel as floats."""

from dataclasses import dataclass

from rlx_studio.ir.blocks import Block
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Pointwise


@dataclass(frozen=True)
class OnLoad(Pointwise):
    """A step in decoding a packed weight. It is neither folded nor a launch, either of which would
    unpack the weight: each reader takes the step as it loads."""


@dataclass(frozen=True)
class Whole(Block):
    """Floats that hold whole numbers, as integers. Whatever wants floats reads its operand."""

    def define(self, *operands: Value) -> Value:
        return operands[0].map("to_i32")


@dataclass(frozen=True)
class QuantiseLinear(Block):
    """Codes from `low` to `high`. Operands: x, the scale, the zero point."""

    low: int
    high: int

    def define(self, *operands: Value) -> Value:
        x, scale, zero = operands
        return ((x / scale).map("round") + zero).map("max", self.low).map("min", self.high)


@dataclass(frozen=True)
class DequantiseLinear(Block):
    """Operands: codes, the scale, the zero point."""

    def define(self, *operands: Value) -> Value:
        codes, scale, zero = operands
        return (codes - zero) * scale


@dataclass(frozen=True)
class ByteRange(Block):
    """The scale and the zero point, side by side, that fit a tensor and 0 into unsigned bytes."""

    def define(self, *operands: Value) -> Value:
        rows = operands[0].reshape(-1, *operands[0].shape[-1:])
        above, below = (
            x.reduce("max").reshape(-1).reduce("max").map("max", 0) for x in (rows, -rows)
        )
        span = above + below
        scale = span.map("eq", 0).map("where", 1, span / 255)
        return rows.builder.concat([scale, (below / scale).map("round").map("min", 255)], 0)
