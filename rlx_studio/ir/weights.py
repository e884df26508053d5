"""Weights are recipes for bytes: nothing is read or computed until a device asks."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from rlx_studio.ir.types import Array, Dims

PACK_ALIGNMENT = 4
"""Parts of a packed weight start at multiples of this many elements, so they load as vectors."""


@dataclass(frozen=True)
class Weight(ABC):
    """A float tensor. Equal weights hold equal values, so a device keeps them by their hash.

    Weights cross to the device's process, so every subclass must pickle.
    """

    name: str
    shape: Dims

    @abstractmethod
    def load(self) -> Array:
        """The values, in any float format. Raises `StudioError` if they cannot be had."""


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
