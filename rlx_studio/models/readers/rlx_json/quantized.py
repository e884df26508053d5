"""Upstream's block-scaled int8 weights."""

from dataclasses import dataclass

from rlx_studio.ir.blocks import Block
from rlx_studio.ir.builder import Value


@dataclass(frozen=True)
class Dequantize(Block):
    """Operands: codes `[rows, out]`, then a scale and optionally a zero point for each block of
    rows in each column."""

    rows: int
    block_size: int

    def define(self, *operands: Value) -> Value:
        codes, *scaling = operands
        blocks = codes.reshape(self.rows // self.block_size, self.block_size, -1)
        scale, *zero_point = (x.reshape(blocks.shape[0], 1, -1) for x in scaling)
        centred = blocks - zero_point[0] if zero_point else blocks
        return (centred * scale).reshape(self.rows, -1)
