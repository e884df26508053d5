"""Each format that a weight, a temporary or a cache can be stored in."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import Gather
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weights import Weight
from rlx_studio.lab.selftest.case import CaseBuilder, SelfTestCase
from rlx_studio.profile.compile_profile import CompileProfile

_HALVES = {
    Format.Q8_0: [0],
    Format.Q4_0: [0],
    Format.Q4_1: [0, 1],
    Format.Q5_0: [0],
    Format.Q5_1: [0, 1],
    Format.Q4_K: [0, 1],
    Format.Q5_K: [0, 1],
    Format.Q6_K: [104],
}
"""Which 16-bit words of a block are its scales."""


@dataclass(frozen=True)
class Noise(Weight):
    """Seeded bits in a packed format, whose values are what the `gguf` package reads from them."""

    held: Format

    @property
    def format(self) -> Format:
        return self.held

    def encoded(self) -> Array:
        rng, (values, nbytes) = np.random.default_rng(0), self.held.block
        if self.held not in _HALVES:
            return rng.standard_normal(self.shape).astype(self.held.numpy).view(np.uint8)
        data = rng.integers(0, 256, (self.shape[0], self.shape[1] // values * nbytes), np.uint8)
        words, scales = data.reshape(-1, nbytes).view(np.float16), _HALVES[self.held]
        words[:, scales] = rng.uniform(-0.01, 0.01, (len(words), len(scales)))
        return data

    def load(self) -> Array:
        from gguf import GGMLQuantizationType, quants

        return np.asarray(quants.dequantize(self.encoded(), GGMLQuantizationType[self.held.name]))


def format_checks() -> Iterator[SelfTestCase]:
    for held in (x for x in Format if x.block != Format.F32.block):
        for use, rows in (("one row", 1), ("many rows", 19)):
            draft = CaseBuilder()
            y = draft.random(rows, 512).matmul(draft.add(Param(Noise("w", (37, 512), held))))
            yield SelfTestCase(f"{held} weights, by {use}", draft.trial(y))
        draft = CaseBuilder()
        table = draft.add(Param(Noise("w", (5, 512), held)))
        ids = draft.given(np.array([4, 0, 3], np.int32))
        yield SelfTestCase(f"{held} weights, looked up", draft.trial(table.apply(Gather(), ids)))

    for name, key, value in (
        ("f16 temporaries", "precision.mixed", "auto"),
        ("int8 activations", "storage.activations", "int8"),
    ):
        draft = CaseBuilder()
        y = draft.random(3, 40).matmul(draft.weight(70, 40)).matmul(draft.weight(9, 70))
        yield SelfTestCase(name, draft.trial(y), CompileProfile().with_setting(key, value))
