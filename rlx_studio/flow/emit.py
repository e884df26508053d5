"""What a stage is given while its flow builds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from rlx_studio.errors import StudioError, unknown
from rlx_studio.flow.weights import WeightSource, require_shape
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import RowRead
from rlx_studio.ir.types import DType
from rlx_studio.ir.weights import Literal
from rlx_studio.profile.compile_profile import CompileProfile


@dataclass
class FlowState:
    """What stages leave for later ones, besides the active value."""

    inputs: dict[str, Value] = field(default_factory=dict)
    named: dict[str, Value] = field(default_factory=dict)
    loaded_params: dict[str, Value] = field(default_factory=dict)
    extra_outputs: dict[str, Value] = field(default_factory=dict)
    residual_skip: Value | None = None
    rope_cos: Value | None = None
    rope_sin: Value | None = None
    position: Value | None = None
    cache_rows: int = 0
    """The capacity of each attention's key and value caches; 0 if they keep none."""
    key_mask: Value | None = None


class Emit:
    """The graph so far, the weights and the state. Values add their own nodes: `x * x + 1`."""

    def __init__(self, name: str, weights: WeightSource, profile: CompileProfile) -> None:
        self.module = Builder(name)
        self.weights = weights
        self.profile = profile
        self.state = FlowState()
        self._rows: dict[tuple[int, int, int], Value] = {}

    def load_param(
        self, key: str, transpose: bool = False, *, shape: Sequence[int | None] | None = None
    ) -> Value:
        """A weight. `shape` is how it is stored, with None for a length that is not known."""
        loaded = self.state.loaded_params
        if key not in loaded:
            known = tuple(length for length in shape or () if length is not None)
            stored = known if shape and len(known) == len(shape) else self.weights.shape(key)
            loaded[key] = self.module.add(Param(self.weights.weight(key, stored)))
        if shape is not None:
            require_shape(f"weight {key!r}", loaded[key].shape, tuple(shape))
        return loaded[key].transpose(1, 0) if transpose else loaded[key]

    def synth_param(self, name: str, data: ArrayLike, shape: Sequence[int] | None = None) -> Value:
        """A weight whose values the flow itself supplies."""
        values = np.asarray(data) if shape is None else np.reshape(data, shape)
        return self.module.add(Param(Literal.of(name, values)))

    def synth_zeros(self, name: str, length: int) -> Value:
        return self.synth_param(name, np.zeros(length))

    def flow_input(self, name: str) -> Value:
        return _look_up("input", name, self.state.inputs)

    def set_named(self, key: str, value: Value) -> None:
        self.state.named[key] = value

    def named(self, key: str) -> Value:
        return _look_up("named value", key, self.state.named)

    def add_output(self, name: str, value: Value) -> None:
        """Return `value` too, after the flow's primary output."""
        self.state.extra_outputs[name] = value

    def position(self) -> Value:
        """How many tokens came before this step: 0 unless the flow has a `kv_cache`."""
        if self.state.position is None:
            self.state.position = self.module.constant(0, DType.I32)
        return self.state.position

    def step_rows(self, table: Value, count: int, name: str) -> Value:
        """The rows of a table by position that this step's tokens use, read once for all layers."""
        if table.shape[0] < (needed := max(count, self.state.cache_rows)):
            raise StudioError(f"{name} has {table.shape[0]} positions, but {needed} are needed")
        position = self.position()
        key = (table.id, position.id, count)
        if key not in self._rows:
            self._rows[key] = table.apply(RowRead(count), position, name=name)
        return self._rows[key]


FlowStage = Callable[[Emit, Value | None], Value | None]
"""Every stage is such a function: it takes the active value, and returns the next."""


def _look_up(kind: str, name: str, values: dict[str, Value]) -> Value:
    if name not in values:
        raise unknown(kind, name, values) if values else StudioError(f"there is no {kind} {name!r}")
    return values[name]
