"""Quantised weights, which stay packed on the device."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.quantised import OnLoad
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Weight

_BLOCK = Format.Q8_0.block.values


@dataclass(frozen=True)
class BitFields(Weight):
    """The narrow integers in each row of a weight of bytes, lowest bits first."""

    source: Weight
    bits: int
    signed: bool = False

    def load(self) -> Array:
        packed = self.source.load().astype(np.uint8).reshape(math.prod(self.shape[:-1]), -1, 1)
        fields = packed >> np.arange(0, 8, self.bits, dtype=np.uint8) & (1 << self.bits) - 1
        fields = fields.reshape(len(packed), -1)[:, : self.shape[-1]].reshape(self.shape)
        sign = self.signed << self.bits - 1
        return np.asarray((fields.astype(np.int16) ^ sign) - sign)


@dataclass(frozen=True)
class Codes(Weight):
    """Integers of 8 bits or fewer, less `offset`, which makes them signed.

    A device holds them in one of GGUF's block formats with every scale 1, which is exact.
    """

    source: Weight
    bits: int
    offset: int
    transposed: bool = False

    @classmethod
    def of(cls, source: Weight, bits: int, signed: bool) -> "Codes":
        return cls(source.name, source.shape, source, bits, 0 if signed else 1 << bits - 1)

    @property
    def format(self) -> Format:
        if self.shape[-1] % _BLOCK:
            return Format.F32
        return Format.Q4_0 if self.bits <= 4 else Format.Q8_0

    def load(self) -> Array:
        return self._signed().astype(np.float32)

    def encoded(self) -> Array:
        if self.format is Format.F32:
            return super().encoded()
        blocks = self._signed().reshape(-1, _BLOCK)
        if self.format is Format.Q4_0:
            low, high = np.split((blocks + 8).view(np.uint8), 2, axis=1)
            blocks = low | high << 4
        scales = np.ones((len(blocks), 1), np.float16).view(np.uint8)
        return np.hstack([scales, blocks.view(np.uint8)]).reshape(*self.shape[:-1], -1)

    def swapped(self) -> "Codes":
        """A matrix, transposed."""
        return replace(self, shape=self.shape[::-1], transposed=True)

    def _signed(self) -> Array:
        values = (self.source.load().astype(np.int16) - self.offset).astype(np.int8)
        if self.transposed:
            values = values.reshape(self.shape[::-1]).T
        return np.ascontiguousarray(values).reshape(self.shape)


def centred(builder: Builder, codes: Codes, zero: Value | float = 0) -> Value:
    """The integers less a zero point, as floats."""
    in_blocks = codes
    if codes.format is Format.F32 and not codes.transposed and not math.prod(codes.shape) % _BLOCK:
        in_blocks = replace(codes, shape=(math.prod(codes.shape) // _BLOCK, _BLOCK))
    values = builder.add(Param(in_blocks), name=codes.name)
    values = values if values.shape == codes.shape else values.reshape(*codes.shape)
    if isinstance(zero, Value):
        return values.apply(OnLoad("sub"), zero - codes.offset)
    shift = zero - codes.offset
    return values.apply(OnLoad("sub"), builder.constant(float(shift))) if shift else values
