"""Models with declared inputs: a `ModelFlow`, or one finished graph."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import copy
from functools import lru_cache

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.shape import DimValues, Dynamic, Shape
from rlx_studio.flow.weights import Random, RandomWeights
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Input, Param, State
from rlx_studio.ir.types import Array
from rlx_studio.models.inputs import conform
from rlx_studio.models.model import DEFAULT_TOKENS, Model, Phase, Workload
from rlx_studio.profile.compile_profile import CompileProfile

BUILD_CACHE_SIZE = 8

_FOLLOWERS = {
    "batch": {Dynamic.BATCH, Dynamic.ROWS},
    "seq": {Dynamic.SEQ, Dynamic.ROWS},
    "past": {Dynamic.PAST, Dynamic.KEYS},
}
"""The dimensions that let each of a workload's lengths vary."""


class DeclaredModel(Model):
    """A length is free if a dynamic dimension follows it. Otherwise the first input fixes it."""

    def __init__(self, shapes: Mapping[str, Shape], capacity: int, profile: CompileProfile) -> None:
        self.shapes, self.capacity, self.own_profile = dict(shapes), capacity, profile
        dims = {dim for shape in shapes.values() for dim in shape.dims}
        self._free = {length for length, symbols in _FOLLOWERS.items() if symbols & dims}
        first = next((shape.lengths(DimValues()) for shape in shapes.values()), ())
        self._batch, self._seq = first[:2] if len(first) > 1 else (1, 1)

    @abstractmethod
    def build(self, binding: DimValues) -> Graph:
        """The HIR, which must be the same object while the binding is in use."""

    def _workload(
        self, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> Workload:
        decodes = bool(self.capacity) or "past" in self._free
        usual = min(DEFAULT_TOKENS, self.capacity or DEFAULT_TOKENS)
        tokens = self._seq
        if "seq" in self._free:
            tokens = seq or (1 if decodes and phase != "prefill" else usual)
        own_phase: Phase = "decode" if decodes and tokens == 1 else "prefill"
        if phase == "prefill" and "seq" in self._free:
            own_phase = "prefill"
        own_batch = batch if "batch" in self._free else self._batch
        own = Workload(
            own_phase, own_batch, tokens, self._past(past, tokens, own_phase), self.capacity
        )
        if (
            batch not in (1, own.batch)
            or seq not in (None, tokens)
            or phase not in (None, own_phase)
        ):
            raise StudioError(
                f"{self.name} is built for one workload ({own}); "
                "change its inputs, or make their lengths dynamic"
            )
        return own

    def _graph(self, workload: Workload) -> Graph:
        lengths = {length: getattr(workload, length) for length in self._free}
        return self.build(DimValues(self._batch, self._seq)._replace(**lengths))

    def preset(self, workload: Workload) -> str:
        return "default" if self.own_profile == CompileProfile() else "custom"

    def profile(self, workload: Workload) -> CompileProfile:
        return self.own_profile

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        seen: dict[object, int] = {}
        for name, shape in self.shapes.items():
            for dim, length in zip(shape.dims, np.shape(inputs.get(name, 0)), strict=False):
                seen.setdefault(dim, length)
        batch, seq, past = (seen.get(dim) for dim in (Dynamic.BATCH, Dynamic.SEQ, Dynamic.PAST))
        if rows := seen.get(Dynamic.ROWS):
            batch = batch or (max(1, rows // seq) if seq else 1)
            seq = seq or max(1, rows // batch)
        if past is None and (keys := seen.get(Dynamic.KEYS)):
            past = max(0, keys - (seq or self._seq))
        workload = self.workload(None, batch or 1, seq, past if "past" in self._free else 0)
        return workload, conform(self.graph(workload), inputs)

    def _past(self, asked: int | None, tokens: int, phase: Phase) -> int:
        if "past" in self._free:
            return DEFAULT_TOKENS if asked is None else asked
        room = max(0, self.capacity - tokens)
        if asked is None:
            return min(DEFAULT_TOKENS, room) if phase == "decode" else 0
        if asked > room:
            raise StudioError(f"{self.name} has room for a past of {room} tokens, not {asked}")
        return asked


class FixedModel(DeclaredModel):
    def __init__(self, built: BuiltModel, family: str) -> None:
        ops = [node.op for node in built.hir.nodes]
        shapes = {op.name: Shape(*op.type) for op in ops if isinstance(op, Input)}
        caches = (op.type.shape[1] for op in ops if isinstance(op, State))
        super().__init__(shapes, min(caches, default=0), built.profile)
        self.name, self.family = built.hir.name, family
        self.random_weights = any(isinstance(op, Param) and type(op.weight) is Random for op in ops)
        self._built = built

    def build(self, binding: DimValues) -> Graph:
        return self._built.hir


class FlowModel(DeclaredModel):
    """A flow, built once for each binding of its dynamic dimensions."""

    family = "flow"

    def __init__(self, flow: ModelFlow) -> None:
        super().__init__(flow.input_shapes, flow.cache_capacity, flow.profile())
        self.name = flow.name
        self.random_weights = isinstance(flow.weights, RandomWeights)
        takes_tokens = list(self.shapes) == ["input_ids"] and "seq" in self._free
        self.generates = takes_tokens and bool(self.capacity) and flow.labels[:1] == ("logits",)
        frozen = copy(flow)
        self._hir = lru_cache(BUILD_CACHE_SIZE)(
            lambda binding: frozen.build(**binding._asdict()).hir
        )

    def build(self, binding: DimValues) -> Graph:
        return self._hir(binding)


def open_flow(flow: ModelFlow | BuiltModel) -> DeclaredModel:
    if isinstance(flow, BuiltModel):
        return FixedModel(flow, family="flow")
    model = FlowModel(flow)
    if all(shape.is_static for shape in flow.input_shapes.values()):
        model.graph(model.workload())  # There is one graph, so any mistake in it can show now.
    return model
