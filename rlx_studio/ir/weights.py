"""Weights are recipes for bytes: nothing is read or computed until a device asks."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from rlx_studio.ir.types import Array, Dims, Format

PACK_ALIGNMENT = 4
"""Parts of a packed weight start at multiples of this many elements, so they load as vectors."""


@dataclass(frozen=True)
class Weight(ABC):
    """A float tensor. Equal weights hold equal values, so a device keeps them by their hash.

    Weights cross to the device's process, so every subclass must pickle.
    """

    name: str
    shape: Dims
    seeks_rows: ClassVar[bool] = False
    """Whether a span of its `rows` is loaded without the others."""

    @abstractmethod
    def load(self) -> Array:
        """The values, in any float format. Raises `StudioError` if they cannot be had."""

    @property
    def format(self) -> Format:
        """How it is stored. Unless that is F32, a device holds it the same way."""
        return Format.F32

    @property
    def unrounded(self) -> "Weight":
        """The model's own weight, if this is one that a profile has rounded."""
        return self

    def encoded(self) -> Array:
        """Its bytes in `format`. The last axis counts bytes, and the others are its own."""
        return np.ascontiguousarray(self.load(), self.format.numpy).view(np.uint8)

    def rows(self, start: int, count: int) -> "Weight":
        """A span of the first axis, in the same format."""
        name = f"{self.name}[{start}:{start + count}]"
        return Rows(name, (count, *self.shape[1:]), self, start)


@dataclass(frozen=True)
class Rows(Weight):
    whole: Weight
    start: int

    def load(self) -> Array:
        return self.whole.load()[self.start : self.start + self.shape[0]]

    @property
    def format(self) -> Format:
        """A span of a vector might cut through a block."""
        return self.whole.format if len(self.shape) > 1 else Format.F32

    def encoded(self) -> Array:
        if self.format is Format.F32:
            return super().encoded()
        return self.whole.encoded()[self.start : self.start + self.shape[0]]


@dataclass(frozen=True)
class RowsOfEach(Weight):
    """The same span of rows from every matrix of a stack."""

    stack: Weight
    start: int

    @classmethod
    def of(cls, stack: Weight, start: int, count: int) -> "RowsOfEach":
        name = f"{stack.name}[:, {start}:{start + count}]"
        return cls(name, (stack.shape[0], count, stack.shape[2]), stack, start)

    @property
    def format(self) -> Format:
        return self.stack.format

    def load(self) -> Array:
        return self.stack.load()[:, self.start : self.start + self.shape[1]]

    def encoded(self) -> Array:
        return self.stack.encoded()[:, self.start : self.start + self.shape[1]]


@dataclass(frozen=True)
class Literal(Weight):
    """Values that are already in memory."""

    digest: bytes = field(repr=False)
    values: Array = field(compare=False, repr=False)

    @classmethod
    def of(cls, name: str, values: Array) -> "Literal":
        held = np.array(values, np.float32, order="C")
        return cls(name, held.shape, hashlib.blake2b(held.data, digest_size=16).digest(), held)

    def load(self) -> Array:
        return self.values


@dataclass(frozen=True)
class Packed(Weight):
    """Several weights laid end to end, so that they take one binding."""

    parts: tuple[Weight, ...]
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, parts: tuple[Weight, ...]) -> "Packed":
        offsets = [0]
        for part in parts:
            end = offsets[-1] + int(np.prod(part.shape))
            offsets.append(end + -end % PACK_ALIGNMENT)
        name = "+".join(part.name for part in parts)
        return cls(name, (offsets[-1],), parts, tuple(offsets[:-1]))

    def load(self) -> Array:
        packed = np.zeros(self.shape, np.float32)
        for part, offset in zip(self.parts, self.offsets, strict=True):
            values = part.load().ravel()
            packed[offset : offset + values.size] = values
        return packed
