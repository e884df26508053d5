"""Emit and FlowState: the context that a stage receives while its flow builds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlx_studio.errors import StudioError, unknown
from rlx_studio.flow.hir_module import HirModule
from rlx_studio.flow.shape import Dim, DimValues, Shape
from rlx_studio.flow.weights import WeightSource, literal, require_shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import RowRead
from rlx_studio.ir.types import DType
from rlx_studio.ir.weights import Weight
from rlx_studio.profile.compile_profile import CompileProfile


class DecodeInputs(NamedTuple):
    cos: Value
    sin: Value
    mask: Value | None
    past_k: list[Value]
    past_v: list[Value]


class GdnInputs(NamedTuple):
    """q, k and v are `[B, S, heads, n]`, with q and k of unit length; the rest `[B, S, heads]`."""

    q: Value
    k: Value
    v: Value
    g: Value
    beta: Value


@dataclass
class FlowState:
    """What stages leave for later ones, besides the active value."""

    inputs: dict[str, Value] = field(default_factory=dict)
    named: dict[str, Value] = field(default_factory=dict)
    loaded_params: dict[str, Value] = field(default_factory=dict)
    extra_outputs: dict[str, Value] = field(default_factory=dict)
    streams: dict[str, Value] = field(default_factory=dict)
    residual_skip: Value | None = None
    zero_beta: Value | None = None
    embed_weight: Value | None = None
    hidden_shape: Shape | None = None
    """That of the latest embedding's result."""
    decode: DecodeInputs | None = None
    gdn: GdnInputs | None = None
    rope_cos: Value | None = None
    rope_sin: Value | None = None
    position: Value | None = None
    cache_rows: int = 0
    """The capacity of each attention's key and value caches; 0 if they keep none."""
    key_mask: Value | None = None

    @property
    def residual_shape(self) -> Shape | None:
        return None if self.residual_skip is None else Shape(*self.residual_skip.type)


class Emit:
    """The graph so far, the weights and the state. Values add their own nodes: `x * x + 1`."""

    def __init__(
        self, name: str, weights: WeightSource, profile: CompileProfile, binding: DimValues
    ) -> None:
        self.module = HirModule(name)
        self.binding = binding
        self.weights = weights
        self.profile = profile
        self.state = FlowState()
        self._rows: dict[tuple[int, int, int], Value] = {}

    def hir(self) -> HirModule:
        return self.module

    @property
    def params(self) -> dict[str, Weight]:
        """The weights so far, by name. `load()` reads one."""
        ops = (node.op for node in self.module.nodes)
        return {op.weight.name: op.weight for op in ops if isinstance(op, Param)}

    def hir_and_params(self) -> tuple[HirModule, dict[str, Weight]]:
        return self.module, self.params

    def length(self, dim: Dim) -> int:
        """What a dimension is in this build."""
        return self.binding.length(dim)

    def wrap(self, node: int, shape: Shape | None = None) -> Value:
        """The value of a node. A shape, if one is claimed, is checked."""
        if node not in range(len(self.module.nodes)):
            raise StudioError(f"there is no HIR node {node!r}")
        value = Value(self.module, node)
        if shape is not None:
            require_shape(f"node {node}", value.shape, shape.lengths(self.binding))
        return value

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
        return self.module.add(Param(literal(name, data, shape)))

    def synth_zeros(self, name: str, length: int) -> Value:
        return self.synth_param(name, np.zeros(length))

    def flow_input(self, name: str) -> Value:
        return _look_up("input", name, self.state.inputs)

    def set_named(self, key: str, value: Value) -> None:
        self.state.named[key] = value

    def named(self, key: str) -> Value:
        return _look_up("named value", key, self.state.named)

    def stream(self, name: str) -> Value:
        return _look_up("stream", name, self.state.streams)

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
