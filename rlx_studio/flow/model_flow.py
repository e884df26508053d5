"""A model as a sequence of stages, each of which transforms one active value."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from numpy.typing import ArrayLike

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.decoder.attention import rope_rows
from rlx_studio.flow.decoder.layer import decoder_layer
from rlx_studio.flow.decoder.specs import DecoderLayerSpec, GatedFfnSpec, SelfAttnPrefillSpec
from rlx_studio.flow.emit import Emit, FlowStage
from rlx_studio.flow.encoder.layer import bert_encoder_layer
from rlx_studio.flow.shape import Shape, graph_type
from rlx_studio.flow.specs import (
    BertEncoderLayerSpec,
    BertQkvStyle,
    LlamaDecoderSpec,
    RopeTablesStage,
)
from rlx_studio.flow.stages import LayerStack, Stages, chained, transform
from rlx_studio.flow.weights import MapWeights, RandomWeights, WeightSource
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.types import DType
from rlx_studio.ir.verify import verify
from rlx_studio.profile.compile_profile import CompileProfile

Weights = WeightSource | Mapping[str, ArrayLike]

_EMBEDDING = "model.embed_tokens.weight"


@dataclass(frozen=True)
class BuiltModel:
    hir: Graph
    profile: CompileProfile

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.hir.output_names


class ModelFlow(Stages):
    """Records stages, and builds their HIR. The active value `x` starts as the first input."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self._inputs: dict[str, Shape] = {}
        self._output_names: tuple[str, ...] = ("output",)
        self._profile = CompileProfile()
        self._weights: WeightSource = RandomWeights()

    # Inputs, outputs, profile and weights

    def input(self, name: str, shape: Shape) -> Self:
        if name in self._inputs:
            raise StudioError(f"{self.name}: two inputs are named {name!r}")
        self._inputs[name] = shape
        return self

    def output(self, name: str) -> Self:
        return self.outputs([name])

    def outputs(self, names: Iterable[str]) -> Self:
        """Label the final `x`, and then any extra outputs. Labels select nothing."""
        self._output_names = tuple(names)
        return self

    def hidden_states(self) -> Self:
        return self.output("hidden")

    def profile(self) -> CompileProfile:
        return self._profile

    def with_profile(self, profile: CompileProfile) -> Self:
        self._profile = profile
        return self

    def profile_prefill(self) -> Self:
        return self.with_profile(CompileProfile.llama32_prefill())

    def profile_decode(self) -> Self:
        return self.with_profile(CompileProfile.llama32_decode())

    def profile_encoder(self) -> Self:
        return self.with_profile(CompileProfile.encoder())

    def with_weights(self, weights: Weights) -> Self:
        """What `build` uses if it is given none, in place of seeded random weights."""
        self._weights = _source(weights)
        return self

    def build(self, weights: Weights | None = None) -> BuiltModel:
        """Emit every stage. This runs no pass, and loads no weight's values."""
        source = self._weights if weights is None else _source(weights)
        emit = Emit(self.name, source, self._profile)
        inputs = emit.state.inputs
        for name, shape in self._inputs.items():
            inputs[name] = emit.module.input(name, graph_type(name, shape))
        x = chained(self._stages)(emit, next(iter(inputs.values()), None))
        if x is None:
            raise StudioError(f"{self.name}: the flow ends with no active value to output")

        values = [x, *emit.state.extra_outputs.values()]
        unlabelled = ["output", *emit.state.extra_outputs][len(self._output_names) :]
        outputs = dict(zip([*self._output_names, *unlabelled], values, strict=False))
        if len(outputs) < len(values):
            raise StudioError(f"{self.name}: two outputs have the same name")
        hir = emit.module.finish(outputs)
        verify(hir)
        return BuiltModel(hir, self._profile)

    # Composition

    def sequence(self, stages: Iterable[FlowStage]) -> Self:
        return self.stage(chained(stages))

    def repeat_layers(self, count: int, stage_for_layer: Callable[[int], FlowStage]) -> Self:
        """Emit `stage_for_layer(i)` for each layer. It is called when the flow builds."""
        return self.stage(lambda emit, x: chained(map(stage_for_layer, range(count)))(emit, x))

    def named_layer(self, name: str, inner: FlowStage) -> Self:
        return self.stage(chained([inner], name))

    def layer(self, name: str, build: Callable[[LayerStack], LayerStack]) -> Self:
        return self.stage(build(LayerStack.named(name)).build())

    def custom(self, function: FlowStage) -> Self:
        """`function(emit, x)` returns the next active value, or None to clear it."""
        return self.stage(function)

    def custom_named(self, name: str, function: FlowStage) -> Self:
        return self.named_layer(name, function)

    # Set-up: these leave `x` alone

    def kv_cache(self, capacity: int) -> Self:
        """Have each later attention keep `capacity` rows of keys and values between steps."""

        def enable(emit: Emit, x: Value | None) -> Value | None:
            if emit.state.position is not None:
                raise StudioError("kv_cache must come once, before rope_tables and attention")
            emit.state.position = emit.module.add(Position(), name="position")
            emit.state.cache_rows = capacity
            return x

        return self.stage(enable)

    def key_mask(self, input_name: str) -> Self:
        """Have each later decoder attention ignore the keys where this input is 0."""

        def bind(emit: Emit, x: Value | None) -> Value | None:
            emit.state.key_mask = blocks.converted(emit.flow_input(input_name), DType.F32)
            return x

        return self.stage(bind)

    def rope_tables(self, tables: RopeTablesStage) -> Self:
        def define(emit: Emit, x: Value | None) -> Value | None:
            shape = (tables.max_positions, tables.half_dim)
            emit.state.rope_cos = emit.synth_param(tables.cos_key, tables.cos_data, shape)
            emit.state.rope_sin = emit.synth_param(tables.sin_key, tables.sin_data, shape)
            if x is not None and len(x.shape) > 1 and x.shape[1] <= tables.max_positions:
                rope_rows(emit, x.shape[1])  # Here, so that layer 0 is like the others.
            return x

        return self.stage(define)

    def zero_beta(self, length: int) -> Self:
        return self.zero_beta_named("zero_beta", length)

    def zero_beta_named(self, name: str, length: int) -> Self:
        """A vector of zeros, as `emit.named(name)`. Studio's RMS norm does not need one."""

        def define(emit: Emit, x: Value | None) -> Value | None:
            emit.set_named(name, emit.synth_zeros(name, length))
            return x

        return self.stage(define)

    # Small blocks, besides those of a `LayerStack`

    def embed(
        self, weight_key: str, *, vocab_size: int | None = None, hidden_size: int | None = None
    ) -> Self:
        """Look up the table's rows by the ids in `x`."""
        return self._then(
            "embed", lambda emit, x: blocks.lookup(emit, x, weight_key, vocab_size, hidden_size)
        )

    def token_embed(self, *, vocab_size: int | None = None, hidden_size: int | None = None) -> Self:
        return self.embed(_EMBEDDING, vocab_size=vocab_size, hidden_size=hidden_size)

    def position_add(self, weight_key: str, *, rows: int | None = None) -> Self:
        """Add to each token the row of a learned table for its position."""

        def add(emit: Emit, x: Value) -> Value:
            with emit.module.scope("positions"):
                table, count = emit.load_param(weight_key, shape=(rows, x.shape[-1])), x.shape[1]
                if emit.state.cache_rows:
                    return x + emit.step_rows(table, count, "position_rows")
                return x + table.narrow(0, 0, count, name="position_rows")

        return self._then("position_add", add)

    def final_norm(self, eps: float) -> Self:
        return self._then(
            "final_norm",
            lambda emit, x: blocks.rms_norm(emit, x, "model.norm.weight", eps, "final_norm"),
        )

    def gelu_ffn(self, layer_prefix: str, *, intermediate_size: int | None = None) -> Self:
        return self._then(
            "gelu_ffn",
            lambda emit, x: blocks.plain_ffn(emit, x, layer_prefix, intermediate_size, "gelu"),
        )

    def cls_token_pool(self, batch: int, hidden: int) -> Self:
        """`x[:, 0]`."""
        return self._then(
            "cls_token_pool",
            lambda _, x: x.narrow(1, 0, 1, name="cls_token").reshape(batch, hidden),
        )

    def gather_last_token_at(self, batch: int, seq: int) -> Self:
        """`x[:, seq - 1 : seq]`."""
        return self._then(
            "gather_last_token_at", lambda _, x: x.narrow(1, seq - 1, 1, name="last_token")
        )

    def lm_head(self, vocab_size: int, hidden_size: int, tie_word_embeddings: bool) -> Self:
        """Project onto the vocabulary, and name the output `logits`."""
        key = _EMBEDDING if tie_word_embeddings else "lm_head.weight"

        def project(emit: Emit, x: Value) -> Value:
            emit.load_param(key, shape=(vocab_size, hidden_size))
            return blocks.linear(emit, x, key, vocab_size, "lm_head")

        return self._then("lm_head", project).output("logits")

    # Whole layers

    def decoder_layer(self, layer_idx: int, spec: DecoderLayerSpec) -> Self:
        """A pre-norm decoder layer in scope `layer{i}`; after `kv_cache`, a cached one."""
        layer = transform("decoder_layer", lambda emit, x: decoder_layer(emit, x, spec))
        return self.named_layer(f"layer{layer_idx}", layer)

    def llama_prefill_layer(self, layer_idx: int, spec: LlamaDecoderSpec) -> Self:
        prefix = f"model.layers.{layer_idx}"
        heads = (spec.num_heads, spec.head_dim, spec.num_kv_heads)
        attention = replace(SelfAttnPrefillSpec.hf_layer(prefix, *heads), mask=spec.mask)
        ffn = GatedFfnSpec.hf_mlp(f"{prefix}.mlp", spec.intermediate_size)
        layer = DecoderLayerSpec(prefix=prefix, attention=attention, ffn=ffn, eps=spec.eps)
        return self.decoder_layer(layer_idx, layer)

    llama_decoder_layer = llama_prefill_layer

    def bert_encoder_layer(self, spec: BertEncoderLayerSpec) -> Self:
        """A post-norm encoder layer, in no scope of its own."""
        return self.stage(_bert_layer(spec))

    def repeat_bert_layers(
        self,
        count: int,
        prefix: str,
        qkv_style: BertQkvStyle,
        hidden_size: int,
        num_heads: int,
        eps: float,
        *,
        intermediate_size: int | None = None,
        activation: str = "gelu",
    ) -> Self:
        for index in range(count):
            layer_prefix = f"{prefix}.encoder.layer.{index}".removeprefix(".")
            spec = BertEncoderLayerSpec.hf(layer_prefix, qkv_style, hidden_size, num_heads, eps)
            spec = replace(spec, intermediate_size=intermediate_size, activation=activation)
            self.named_layer(f"layer{index}", _bert_layer(spec))
        return self


def _bert_layer(spec: BertEncoderLayerSpec) -> FlowStage:
    return transform("bert_encoder_layer", lambda emit, x: bert_encoder_layer(emit, x, spec))


def _source(weights: Weights) -> WeightSource:
    return weights if isinstance(weights, WeightSource) else MapWeights(weights)
