"""Large weights in any storage format that are quick to make, and whose values are known."""

from dataclasses import dataclass

import gguf
import numpy as np

from rlx_studio.ir.types import Array, DType
from rlx_studio.ir.weights import Weight

PERIOD = 509
_SCALES = {DType.Q8_0: [0], DType.Q4_0: [0], DType.Q4_K: [0, 1], DType.Q6_K: [104]}
"""Which 16-bit words of a block are floats. Every other bit is drawn at random."""


@dataclass(frozen=True)
class Repeating(Weight):
    """A matrix of `PERIOD` random rows, over and over. Every row has bytes of its own."""

    held: DType

    @property
    def format(self) -> DType:
        return self.held

    def encoded(self) -> Array:
        return self._period()[np.arange(self.shape[0]) % PERIOD]

    def load(self) -> Array:
        return self.distinct_rows()[np.arange(self.shape[0]) % PERIOD]

    def distinct_rows(self) -> Array:
        """As the `gguf` package decodes them."""
        return np.asarray(
            gguf.dequantize(self._period(), gguf.GGMLQuantizationType[self.held.name])
        )

    def _period(self) -> Array:
        rng, (values, nbytes) = np.random.default_rng(0), self.held.block
        if self.held not in _SCALES:
            floats = rng.standard_normal((PERIOD, self.shape[1]), np.float32)
            return floats.astype(self.held.numpy).view(np.uint8)
        blocks = rng.integers(0, 256, (PERIOD * self.shape[1] // values, nbytes), np.uint8)
        scales = _SCALES[self.held]
        blocks.view(np.float16)[:, scales] = rng.uniform(-0.01, 0.01, (len(blocks), len(scales)))
        return blocks.reshape(PERIOD, -1)
