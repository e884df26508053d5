"""A few lines make an exemplar: inputs and seeded weights by their shapes, and arithmetic."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rlx_studio.flow.built_model import BuiltModel
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.shape import DimValues
from rlx_studio.flow.weights import RandomWeights
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import RmsNorm
from rlx_studio.ir.leaves import Position
from rlx_studio.ir.types import DType, Type
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import find_class

WIDTH = 64
EPS = 1e-5
INT8 = {"storage.activations": "int8"}


class Sketch(Emit):
    def __init__(self, name: str) -> None:
        super().__init__(name, RandomWeights(), CompileProfile(), DimValues())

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


@dataclass(frozen=True)
class Exemplar:
    classes: tuple[str, ...]
    draw: Drawing
    off: tuple[str, ...]
    settings: Mapping[str, str]

    def built(self, class_id: str) -> BuiltModel:
        sketch = Sketch(f"exemplar:{find_class(class_id).name}")
        drawn = self.draw(sketch)
        outputs = drawn if isinstance(drawn, Mapping) else {"y": drawn}
        profile = CompileProfile().with_class_and_needs(class_id)
        for rival in self.off:
            profile = profile.with_class(rival, False)
        for key, value in self.settings.items():
            profile = profile.with_setting(key, value)
        return BuiltModel(sketch.module.finish(outputs), profile)


def exemplar(
    *classes: str, off: tuple[str, ...] = (), settings: Mapping[str, str] | None = None
) -> Callable[[Drawing], Exemplar]:
    """The graph for the class that the function is named after, or for each of `classes`.
    `off` are the classes that would take its nodes first."""
    return lambda draw: Exemplar(classes or (draw.__name__,), draw, off, settings or {})
