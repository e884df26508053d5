"""A model that is one graph, whose shapes its author has already chosen."""

from collections.abc import Mapping

from rlx_studio.errors import StudioError
from rlx_studio.flow.model_flow import BuiltModel
from rlx_studio.flow.weights import Random
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Input, Param, State
from rlx_studio.ir.types import Array
from rlx_studio.models.inputs import conform
from rlx_studio.models.model import DEFAULT_TOKENS, Model, Phase, Workload, check_request
from rlx_studio.profile.compile_profile import CompileProfile


class FixedModel(Model):
    def __init__(self, built: BuiltModel, family: str) -> None:
        ops = [node.op for node in built.hir.nodes]
        self.name = built.hir.name
        self.family = family
        self.random_weights = any(isinstance(op, Param) and type(op.weight) is Random for op in ops)
        self._built = built
        first = next((op.type.shape for op in ops if isinstance(op, Input)), ())
        self._batch, self._seq = first[:2] if len(first) > 1 else (1, 1)
        caches = (op.type.shape[1] for op in ops if isinstance(op, State))
        self._capacity = min(caches, default=0)

    def workload(
        self,
        phase: str | None = None,
        batch: int = 1,
        seq: int | None = None,
        past: int | None = None,
    ) -> Workload:
        check_request(phase, batch, seq, past)
        room = max(0, self._capacity - self._seq)
        own_phase: Phase = "decode" if self._capacity and self._seq == 1 else "prefill"
        if past is None:
            past = min(DEFAULT_TOKENS, room) if own_phase == "decode" else 0
        if past > room:
            raise StudioError(f"{self.name} has room for a past of {room} tokens, not {past}")
        own = Workload(own_phase, self._batch, self._seq, past, self._capacity)
        same_shape = batch in (1, own.batch) and seq in (None, own.seq)
        if not same_shape or phase not in (None, own.phase):
            raise StudioError(f"{self.name} is built for one workload ({own}); change its inputs")
        return own

    def graph(self, workload: Workload) -> Graph:
        return self._built.hir

    def preset(self, workload: Workload) -> str:
        return "default"

    def profile(self, workload: Workload) -> CompileProfile:
        return self._built.profile

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        return self.workload(past=0), conform(self._built.hir, inputs)
