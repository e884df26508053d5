"""Exemplars: a class's minimal graph, drawn from inputs, seeded weights and arithmetic."""

from collections.abc import Callable, Mapping

from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.shape import DimValues
from rlx_studio.flow.weights import RandomWeights
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import RmsNorm
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.types import DType, Type
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import FusionClass

WIDTH = 64
EPS = 1e-5


class Sketch(Emit):
    def __init__(self, name: str) -> None:
        super().__init__(name, RandomWeights(), CompileProfile(), DimValues())
        self.off: list[str] = []
        """The classes that would take its nodes first."""
        self.settings: dict[str, str] = {}

    def input(self, name: str, *shape: int) -> Value:
        return self.module.input(name, Type(shape))

    def tokens(self, count: int, name: str = "x") -> Value:
        return self.input(name, 1, count, WIDTH)

    def ids(self, count: int) -> Value:
        return self.module.input("input_ids", Type((1, count), DType.I32))

    def weight(self, name: str, *shape: int) -> Value:
        return self.load_param(name, shape=shape)

    def linear(self, x: Value, name: str, width: int = WIDTH) -> Value:
        return x.matmul(self.weight(f"{name}.weight", width, x.shape[-1]), name=name)

    def norm(self, x: Value, name: str = "norm") -> Value:
        return x.apply(RmsNorm(EPS), self.weight(f"{name}.weight", x.shape[-1]), name=name)

    def keep_caches(self, capacity: int = 256) -> None:
        self.state.position = self.module.add(Position(), name="position")
        self.state.cache_rows = capacity


Drawing = Callable[[Sketch], Value | Mapping[str, Value]]


def given(draw: Drawing, *, off: str = "", **storage: str) -> Drawing:
    """The same graph, with a class off or with keys of `[storage]` set."""

    def drawn(s: Sketch) -> Value | Mapping[str, Value]:
        if off:
            s.off.append(off)
        s.settings |= {f"storage.{key}": value for key, value in storage.items()}
        return draw(s)

    return drawn


def build_exemplar(entry: FusionClass, draw: Drawing) -> BuiltModel:
    sketch = Sketch(f"exemplar:{entry.name}")
    drawn = draw(sketch)
    outputs = drawn if isinstance(drawn, Mapping) else {"y": drawn}
    profile = CompileProfile().with_class_and_needs(entry.id)
    for rival in sketch.off:
        profile = profile.with_class(rival, False)
    for key, value in sketch.settings.items():
        profile = profile.with_setting(key, value)
    return BuiltModel(sketch.module.finish(outputs), profile)
