"""One graph with its inputs, and how close to the reference its outputs must be."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.types import Array, DType, Type
from rlx_studio.ir.weights import Literal
from rlx_studio.lab.trial import Trial
from rlx_studio.profile.compile_profile import CompileProfile

NEGLIGIBLE = 1e-35
"""A device may give zero for a result below this."""

_DTYPES = {"f": DType.F32, "i": DType.I32, "b": DType.BOOL}


class Tolerance(NamedTuple):
    """For each element. An infinity or a NaN must be matched by its like."""

    relative: float = 0.0
    absolute: float = NEGLIGIBLE

    def misses(self, got: Array, expected: Array) -> Array:
        with np.errstate(all="ignore"):
            wanted = expected.astype(np.float32) if expected.dtype.kind == "f" else expected
            return ~np.isclose(got, wanted, self.relative, self.absolute, equal_nan=True)


@dataclass(frozen=True)
class SelfTestCase:
    name: str
    trial: Trial
    profile: CompileProfile = field(default_factory=CompileProfile)
    tolerance: Tolerance | None = None
    """With none, the error is taken as a model's is, and has a model's bound."""
    finite: bool = True
    """If not, it involves infinities or NaN, which WGSL lets a driver treat as it likes."""


class CaseBuilder(Builder):
    """A graph whose inputs come with their values."""

    def __init__(self) -> None:
        super().__init__("selftest")
        self.rng = np.random.default_rng(0)
        self._arrays: dict[str, Array] = {}

    def given(self, values: Array) -> Value:
        name = f"x{len(self._arrays)}"
        self._arrays[name] = values
        return self.input(name, Type(values.shape, _DTYPES[values.dtype.kind]))

    def random(self, *shape: int) -> Value:
        return self.given(self.rng.standard_normal(shape, np.float32))

    def weight(self, *shape: int) -> Value:
        values = self.rng.standard_normal(shape) / np.sqrt(shape[-1])
        return self.add(Param(Literal.of(f"w{len(self.nodes)}", values)))

    def trial(self, outputs: Value | Mapping[str, Value], position: int = 0) -> Trial:
        named = outputs if isinstance(outputs, Mapping) else {"y": outputs}
        return Trial(None, self.finish(named), self._arrays, position)
