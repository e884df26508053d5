"""Large weights in any storage format that are quick to make, and whose values are known."""

from dataclasses import dataclass

import numpy as np

from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Weight
from rlx_studio.lab.selftest.formats import Noise

PERIOD = 509


@dataclass(frozen=True)
class Repeating(Weight):
    """A matrix of `PERIOD` random rows, over and over. Every row has bytes of its own."""

    held: Format

    @property
    def format(self) -> Format:
        return self.held

    def encoded(self) -> Array:
        return self.period.encoded()[np.arange(self.shape[0]) % PERIOD]

    def load(self) -> Array:
        return self.period.load()[np.arange(self.shape[0]) % PERIOD]

    @property
    def period(self) -> Noise:
        return Noise(self.name, (PERIOD, self.shape[1]), self.held)
