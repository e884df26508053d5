"""ModelFlow: a model as a sequence of stages, each of which transforms one active value."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol, Self

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.extensions import FlowExtensionPlan
from rlx_studio.flow.layer_stack import LayerStack
from rlx_studio.flow.methods import StageMethods
from rlx_studio.flow.methods.small_blocks import EMBEDDING
from rlx_studio.flow.shape import DimValues, Shape, graph_type
from rlx_studio.flow.side_outputs import named_by_place
from rlx_studio.flow.stages import chained
from rlx_studio.flow.weights import RandomWeights, WeightsLike, WeightSource, weight_source
from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.verify import verify
from rlx_studio.profile.compile_profile import CompileProfile


class ModelRecipe(Protocol):
    """Something that puts a flow together. A function of no arguments serves as well."""

    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def assemble(self) -> "ModelFlow": ...


class ModelFlow(StageMethods):
    """Records stages, and builds their HIR. The active value `x` starts as the first input."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self._inputs: dict[str, Shape] = {}
        self._output_names: tuple[str, ...] = ("output",)
        self._extra_outputs: Iterable[int] = ()
        self._profile = CompileProfile()
        self._weights: WeightSource = RandomWeights()
        self._extensions = FlowExtensionPlan()
        self._cache_capacity = 0

    @staticmethod
    def from_recipe(recipe: "ModelRecipe | Callable[[], ModelFlow]") -> "ModelFlow":
        return recipe.assemble() if hasattr(recipe, "assemble") else recipe()

    def __copy__(self) -> Self:
        """A flow that later calls on this one leave alone."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _stages=list(self._stages), _inputs=dict(self._inputs))
        return twin

    # Inputs and outputs

    def input(self, name: str, shape: Shape) -> Self:
        if name in self._inputs:
            raise StudioError(f"{self.name}: two inputs are named {name!r}")
        if not isinstance(shape, Shape):
            raise StudioError(f"input {name!r} needs a Shape, not {shape!r}")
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

    def with_extra_outputs(self, ids: Iterable[int]) -> Self:
        """Return these nodes too. A `SideOutputs` is read once the stages have filled it."""
        self._extra_outputs = list(ids) if isinstance(ids, Iterator) else ids
        return self

    @property
    def input_shapes(self) -> Mapping[str, Shape]:
        return self._inputs

    @property
    def labels(self) -> tuple[str, ...]:
        return self._output_names

    # Profile, weights and extensions

    def profile(self) -> CompileProfile:
        return self._profile

    def with_profile(self, profile: CompileProfile) -> Self:
        self._profile = profile
        return self

    def profile_file(
        self, path: str | Path, default: Callable[[], CompileProfile] = CompileProfile
    ) -> Self:
        """Read the profile now. If that fails, warn and use `default()`."""
        try:
            return self.with_profile(CompileProfile.from_toml_path(path))
        except StudioError as error:
            warnings.warn(f"{error}; {self.name} uses its default profile", stacklevel=2)
            return self.with_profile(default())

    def profile_prefill(self) -> Self:
        return self.with_profile(CompileProfile.llama32_prefill())

    def profile_decode(self) -> Self:
        return self.with_profile(CompileProfile.llama32_decode())

    def profile_encoder(self) -> Self:
        return self.with_profile(CompileProfile.encoder())

    @property
    def weights(self) -> WeightSource:
        return self._weights

    def with_weights(self, weights: WeightsLike) -> Self:
        """What `build` uses if it is given none, in place of seeded random weights."""
        self._weights = weight_source(weights)
        return self

    def with_extensions(self, plan: FlowExtensionPlan) -> Self:
        self._extensions = plan
        return self

    # The stages that a `LayerStack` lacks

    def layer(self, name: str, build: Callable[[LayerStack], LayerStack]) -> Self:
        return self.stage(build(LayerStack.named(name)).build())

    @property
    def cache_capacity(self) -> int:
        return self._cache_capacity

    def kv_cache(self, capacity: int) -> Self:
        """Have each later attention keep `capacity` rows of keys and values between steps."""

        def enable(emit: Emit) -> None:
            if emit.state.position is not None:
                raise StudioError("kv_cache must come once, before rope_tables and attention")
            emit.state.position = emit.module.add(Position(), name="position")
            emit.state.cache_rows = capacity

        self._cache_capacity = capacity
        return self._aside(enable)

    def lm_head(self, vocab_size: int, hidden_size: int, tie_word_embeddings: bool) -> Self:
        """Project onto the vocabulary, and name the output `logits`."""
        key = EMBEDDING if tie_word_embeddings else "lm_head.weight"

        def project(emit: Emit, x: Value) -> Value:
            emit.load_param(key, shape=(vocab_size, hidden_size))
            return blocks.linear(emit, x, key, vocab_size, "lm_head")

        return self._then("lm_head", project).output("logits")

    # Building

    def build(
        self, weights: WeightsLike | None = None, *, batch: int = 1, seq: int = 1, past: int = 1
    ) -> BuiltModel:
        """Emit every stage, with dynamic dimensions bound to these lengths. No pass runs."""
        source = self._weights if weights is None else weight_source(weights)
        emit = Emit(self.name, source, self._profile, DimValues(batch, seq, past))
        hir, inputs = emit.module, emit.state.inputs
        for name, shape in self._inputs.items():
            inputs[name] = hir.input(name, graph_type(name, shape, emit.binding))
        x = chained(self._stages)(emit, next(iter(inputs.values()), None))
        if x is None:
            raise StudioError(f"{self.name}: the flow ends with no active value to output")
        hir.outputs = self._labelled(emit, x)
        self._extensions.apply(hir)
        graph = hir.finish(hir.outputs)
        verify(graph)
        return BuiltModel(graph, self._profile)

    def build_with(
        self, weights: WeightsLike | None = None, gguf_packed: object = None
    ) -> BuiltModel:
        """`build`. As upstream, the second argument is ignored."""
        return self.build(weights)

    def _labelled(self, emit: Emit, x: Value) -> dict[str, Value]:
        extras = named_by_place(emit.module.nodes, self._extra_outputs, taken="output")
        named = [("output", x), *((name, emit.wrap(node)) for name, node in extras)]
        names, values = zip(*named, *emit.state.extra_outputs.items(), strict=True)
        labels = [*self._output_names, *names[len(self._output_names) :]]
        outputs = dict(zip(labels, values, strict=False))
        if len(outputs) < len(values):
            raise StudioError(f"{self.name}: two outputs have the same name")
        return outputs
