"""Layout conversions for tensors that GGUF stores differently from the decoder recipe."""

from dataclasses import dataclass

import numpy as np

from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Weight


@dataclass(frozen=True)
class GroupedHeads(Weight):
    """A delta net's value heads, with those that share a key head side by side.

    GGUF deals them out to the key heads in turn. They lie along the first axis, after `start`.
    """

    dealt: Weight
    key_heads: int
    value_heads: int
    start: int = 0

    @property
    def format(self) -> Format:
        return self.dealt.format if len(self.shape) > 1 else Format.F32

    def load(self) -> Array:
        return self._grouped(self.dealt.load())

    def encoded(self) -> Array:
        is_packed = self.format is not Format.F32
        return self._grouped(self.dealt.encoded()) if is_packed else super().encoded()

    def _grouped(self, array: Array) -> Array:
        before, heads = array[: self.start], array[self.start :]
        turns = heads.reshape(self.value_heads // self.key_heads, self.key_heads, -1)
        return np.concatenate([before, turns.swapaxes(0, 1).reshape(heads.shape)])


@dataclass(frozen=True)
class GroupedColumns(GroupedHeads):
    """The same, along each row of a matrix. It stays packed only if a head is whole blocks."""

    @property
    def format(self) -> Format:
        head, stored = self.shape[-1] // self.value_heads, self.dealt.format
        return Format.F32 if head % stored.block.values else stored

    def _grouped(self, array: Array) -> Array:
        turns = array.reshape(len(array), self.value_heads // self.key_heads, self.key_heads, -1)
        return turns.swapaxes(1, 2).reshape(array.shape)


@dataclass(frozen=True)
class LogRate(Weight):
    """A delta net's `A_log`, from the `-exp(A_log)` that GGUF stores."""

    rate: Weight

    def load(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(-self.rate.load())


@dataclass(frozen=True)
class JoinedUpProjection(Weight):
    """Latent attention's `kv_b_proj`, from its keys `[heads, rank, width]` and its values
    `[heads, width, rank]`."""

    keys: Weight
    values: Weight

    def load(self) -> Array:
        parts = [self.keys.load().swapaxes(1, 2), self.values.load()]
        return np.concatenate(parts, axis=1).reshape(self.shape)
