"""Recording stages: what a whole flow and a single layer have in common."""

from collections.abc import Callable, Iterable
from typing import Self

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.decoder.attention import self_attention
from rlx_studio.flow.decoder.ffn import gated_ffn
from rlx_studio.flow.decoder.specs import GatedFfnSpec, SelfAttnPrefillSpec
from rlx_studio.flow.emit import Emit, FlowStage
from rlx_studio.ir.blocks import Linear
from rlx_studio.ir.builder import Value


def chained(stages: Iterable[FlowStage], scope: str = "") -> FlowStage:
    """One stage that emits several in turn, inside a scope if one is named."""
    recorded = tuple(stages)

    def stage(emit: Emit, x: Value | None) -> Value | None:
        with emit.module.scope(scope):
            for inner in recorded:
                x = inner(emit, x)
        return x

    return stage


def transform(kind: str, function: Callable[[Emit, Value], Value]) -> FlowStage:
    """A stage that needs an active value."""

    def stage(emit: Emit, x: Value | None) -> Value:
        if x is None:
            raise StudioError(f"{kind} needs an active value: declare an input first")
        return function(emit, x)

    return stage


class Stages:
    """Each method appends a stage and returns `self`. Nodes are made when the flow builds.

    Keyword sizes are needed only where the weights cannot tell them, as random ones cannot.
    """

    def __init__(self) -> None:
        self._stages: list[FlowStage] = []

    def stage(self, stage: FlowStage) -> Self:
        self._stages.append(stage)
        return self

    def _then(self, kind: str, function: Callable[[Emit, Value], Value]) -> Self:
        return self.stage(transform(kind, function))

    def gather_add(self, input_name: str, weight_key: str, *, rows: int | None = None) -> Self:
        """`x + table[input]`."""

        def add(emit: Emit, x: Value) -> Value:
            with emit.module.scope(input_name):
                ids = emit.flow_input(input_name)
                return x + blocks.lookup(emit, ids, weight_key, rows, x.shape[-1])

        return self._then("gather_add", add)

    def linear(self, weight_key: str, transpose: bool, *, out_features: int | None = None) -> Self:
        """`x·W`. The weight is stored `[out, in]` if `transpose`, and `[in, out]` if not."""
        name = _role(weight_key)

        def project(emit: Emit, x: Value) -> Value:
            if transpose:
                return blocks.linear(emit, x, weight_key, out_features, name)
            rows = emit.load_param(weight_key, transpose=True, shape=(x.shape[-1], out_features))
            return x.apply(Linear(), rows, name=name)

        return self._then("linear", project)

    def layer_norm(self, gamma_key: str, beta_key: str, eps: float) -> Self:
        return self._then(
            "layer_norm",
            lambda emit, x: blocks.layer_norm(emit, x, gamma_key, beta_key, eps, _role(gamma_key)),
        )

    def rms_norm(self, weight_key: str, eps: float) -> Self:
        return self._then(
            "rms_norm", lambda emit, x: blocks.rms_norm(emit, x, weight_key, eps, _role(weight_key))
        )

    def residual_save(self) -> Self:
        """Remember `x`. There is one slot, and a second save overwrites it."""

        def save(emit: Emit, x: Value) -> Value:
            emit.state.residual_skip = x
            return x

        return self._then("residual_save", save)

    def residual_add(self) -> Self:
        """Add the saved value, and empty the slot."""

        def add(emit: Emit, x: Value) -> Value:
            saved, emit.state.residual_skip = emit.state.residual_skip, None
            if saved is None:
                raise StudioError("residual_add needs an earlier residual_save")
            return saved.map("add", x, name="residual")

        return self._then("residual_add", add)

    def swiglu(
        self, gate_key: str, up_key: str, down_key: str, *, intermediate_size: int | None = None
    ) -> Self:
        """`(silu(x·gate) * (x·up))·down`, the weights being `[out, in]`."""
        spec = GatedFfnSpec(
            gate_key=gate_key, up_key=up_key, down_key=down_key, intermediate_size=intermediate_size
        )
        return self._then("swiglu", lambda emit, x: gated_ffn(emit, x, spec))

    def swiglu_hf_mlp(self, prefix: str, *, intermediate_size: int | None = None) -> Self:
        """`swiglu` on `{prefix}.gate_proj.weight` and its kin."""
        spec = GatedFfnSpec.hf_mlp(prefix, intermediate_size)
        return self._then("swiglu_hf_mlp", lambda emit, x: gated_ffn(emit, x, spec))

    def self_attn_prefill(self, spec: SelfAttnPrefillSpec) -> Self:
        """Attention with RoPE, and no output projection."""
        attend = transform("self_attn_prefill", lambda emit, x: self_attention(emit, x, spec))
        return self.stage(chained([attend], "self_attn"))


class LayerStack(Stages):
    """The stages of one layer. Its name, if it has one, becomes their scope."""

    def __init__(self, name: str = "") -> None:
        super().__init__()
        self.name = name

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(name)

    def stages(self, stages: Iterable[FlowStage]) -> Self:
        return self.stage(chained(stages))

    def build(self) -> FlowStage:
        return chained(self._stages, self.name)


def _role(key: str) -> str:
    """What to call the node that uses a weight: `o_proj`, for `self_attn.o_proj.weight`."""
    return key.removesuffix(".weight").removesuffix(".gamma").rpartition(".")[2]
