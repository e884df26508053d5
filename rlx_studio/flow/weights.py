"""Weight sources for a flow: arrays in memory, seeded noise, or a user's subclass."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from rlx_studio.errors import StudioError
from rlx_studio.ir.types import Array, Dims
from rlx_studio.ir.weights import Literal, Weight

PartialDims = tuple[int | None, ...]
"""The shape that a stage expects, with None for a length that only the weight can tell."""


class WeightSource:
    """Tensors by key, each in the layout that it is stored in.

    A subclass defines `take`; or `shape` and `weight`, if its values can wait for a device.
    """

    def has(self, key: str) -> bool:
        return False

    def take(self, key: str, transpose: bool = False) -> tuple[ArrayLike, Sequence[int]]:
        """A tensor's values, flat, and its shape after any transpose."""
        values = np.asarray(self.weight(key, self.shape(key)).load(), np.float32)
        if transpose:
            require_shape(f"weight {key!r}", values.shape, (None, None))
            values = values.T
        return values.flatten(), values.shape

    def shape(self, key: str) -> Dims:
        """A tensor's shape. Asked only when a stage cannot tell it."""
        return self._taken(key).shape

    def weight(self, key: str, shape: Dims) -> Weight:
        """A tensor that should have this shape. Its values need not be read until `load`."""
        require_shape(f"weight {key!r}", self.shape(key), shape)
        return self._taken(key)

    def _taken(self, key: str) -> Weight:
        """Each key is taken once, however many shapes the flow is built for."""
        if type(self).take is WeightSource.take:
            raise StudioError(f"{type(self).__name__} must define take(key, transpose)")
        if key not in self._kept:
            self._kept[key] = literal(key, *self.take(key, False))
        return self._kept[key]

    @cached_property
    def _kept(self) -> dict[str, Weight]:
        return {}


WeightsLike = WeightSource | Mapping[str, ArrayLike]


class MapWeights(WeightSource):
    """Arrays in memory."""

    def __init__(self, arrays: Mapping[str, ArrayLike] | None = None) -> None:
        self._weights: dict[str, Weight] = {}
        for key, data in (arrays or {}).items():
            self.insert(key, data)

    def insert(self, key: str, data: ArrayLike, shape: Sequence[int] | None = None) -> None:
        """Add a tensor; flat data needs its `shape`."""
        self._weights[key] = literal(key, data, shape)

    def has(self, key: str) -> bool:
        return key in self._weights

    def shape(self, key: str) -> Dims:
        if not self.has(key):
            raise StudioError(f"the weights have no tensor {key!r}")
        return self._weights[key].shape

    def weight(self, key: str, shape: Dims) -> Weight:
        require_shape(f"weight {key!r}", self.shape(key), shape)
        return self._weights[key]


class RandomWeights(WeightSource):
    """Seeded random tensors. `shapes` gives those that their stages cannot tell."""

    def __init__(self, shapes: Mapping[str, Sequence[int]] | None = None, seed: int = 0) -> None:
        self._shapes = {key: tuple(shape) for key, shape in (shapes or {}).items()}
        self._seed = seed

    def has(self, key: str) -> bool:
        return True

    def shape(self, key: str) -> Dims:
        if key not in self._shapes:
            raise StudioError(
                f"the shape of {key!r} is unknown: give its stage the sizes, or the flow weights"
            )
        return self._shapes[key]

    def weight(self, key: str, shape: Dims) -> Weight:
        require_shape(f"weight {key!r}", self._shapes.get(key, shape), shape)
        return Random(key, shape, self._seed)


@dataclass(frozen=True)
class Random(Weight):
    """Uniform noise, scaled so that activations keep their size through a deep stack."""

    seed: int

    def load(self) -> Array:
        if ".experts." in self.name:
            mean, deviation = 0.0, self.shape[-1] ** -0.5
        elif len(self.shape) > 1:
            mean, deviation = 0.0, math.prod(self.shape[1:]) ** -0.5
        elif self.name.endswith(("bias", "beta", "mean")):
            mean, deviation = 0.0, 0.05
        else:
            mean, deviation = 1.0, 0.05
        entropy = hashlib.blake2b(f"{self.seed}:{self.name}".encode(), digest_size=16).digest()
        values = np.random.default_rng(int.from_bytes(entropy)).random(self.shape, np.float32)
        width = deviation * math.sqrt(12)
        values *= width
        values += mean - width / 2
        return values


def weight_source(weights: WeightsLike) -> WeightSource:
    return weights if isinstance(weights, WeightSource) else MapWeights(weights)


def literal(key: str, data: ArrayLike, shape: Sequence[int] | None = None) -> Literal:
    """A weight from values in memory; flat data needs its `shape`."""
    values = np.asarray(data)
    if shape is not None and values.size != math.prod(shape):
        raise StudioError(f"weight {key!r}: {values.size} values do not fill {list(shape)}")
    return Literal.of(key, values if shape is None else values.reshape(shape))


def require_shape(what: str, actual: Dims, expected: PartialDims) -> None:
    pairs = zip(actual, expected, strict=False)
    if len(actual) != len(expected) or any(want not in (None, got) for got, want in pairs):
        wanted = ", ".join("?" if length is None else str(length) for length in expected)
        raise StudioError(f"{what} has shape {list(actual)}, but the model needs [{wanted}]")
