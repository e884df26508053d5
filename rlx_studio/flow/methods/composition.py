"""Composition methods: sequences, layers, custom stages and named streams."""

from collections.abc import Callable, Iterable, Mapping
from typing import Self

from rlx_studio.errors import StudioError
from rlx_studio.flow.emit import Emit, FlowStage
from rlx_studio.flow.stages import Stages, chained
from rlx_studio.ir.builder import Value

DualStage = Callable[[Emit, Value, Value], tuple[Value, Value]]


class Composition(Stages):
    def sequence(self, stages: Iterable[FlowStage]) -> Self:
        return self.stage(chained(stages))

    def custom(self, function: FlowStage) -> Self:
        """`function(emit, x)` returns the next active value, or None to clear it."""
        return self.stage(function)

    def named_layer(self, name: str, inner: FlowStage) -> Self:
        """A stage inside the scope `name`."""
        return self.stage(chained([inner], name))

    raw_stage = Stages.stage
    raw_stages = sequence
    plugin = custom
    custom_named = plugin_named = named_layer

    def repeat_layers(self, count: int, stage_for_layer: Callable[[int], FlowStage]) -> Self:
        """Emit `stage_for_layer(i)` for each layer. It is called when the flow builds."""
        return self.stage(lambda emit, x: chained(map(stage_for_layer, range(count)))(emit, x))

    def patch(self, function: Callable[[Self], Self]) -> Self:
        return function(self)

    def when(self, condition: bool, function: Callable[[Self], Self]) -> Self:
        return function(self) if condition else self

    def store_stream(self, name: str) -> Self:
        def store(emit: Emit, x: Value) -> Value:
            emit.state.streams[name] = x
            return x

        return self._then("store_stream", store)

    def load_stream(self, name: str) -> Self:
        return self.stage(lambda emit, _: emit.stream(name))

    def bind_inputs_to_streams(self, pairs: Iterable[tuple[str, str]] | Mapping[str, str]) -> Self:
        """Store each declared input as a stream, given pairs of their names."""
        names = list(pairs.items() if isinstance(pairs, Mapping) else pairs)

        def bind(emit: Emit) -> None:
            emit.state.streams |= {stream: emit.flow_input(name) for name, stream in names}

        return self._aside(bind)

    def dual_stream(self, name: str, stream_a: str, stream_b: str, function: DualStage) -> Self:
        """Replace both streams by `function(emit, a, b)`, in the scope `name`. `x` is unchanged."""

        def mix(emit: Emit) -> None:
            with emit.module.scope(name):
                match function(emit, emit.stream(stream_a), emit.stream(stream_b)):
                    case (Value() as a, Value() as b):
                        emit.state.streams |= {stream_a: a, stream_b: b}
                    case _:
                        raise StudioError(f"dual_stream {name!r} must return two FlowValues")

        return self._aside(mix)
