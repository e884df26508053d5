"""The base class of encoders and other models that keep no cache."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Generic, TypeVar, cast

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.shape import Shape
from rlx_studio.flow.stages import transform
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import Array, Dims
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.pretrained import ModelFiles, Pretrained
from rlx_studio.models.files.config import Config
from rlx_studio.models.inputs import conform
from rlx_studio.models.model import Workload

W = TypeVar("W", bound=Workload)


class Encoder(Pretrained, Generic[W]):
    """A family gives `read` and `forward`; its kind of input gives the rest."""

    preset_name: ClassVar[str] = "encoder"
    output = "last_hidden_state"
    """The name of what `forward` returns."""

    def __init__(self, source: ModelFiles) -> None:
        super().__init__(source)
        config = self.own_config(source.config)
        fields.require_encoder(config)
        self.read(config)
        config.refuse_unknown()

    def own_config(self, config: Config) -> Config:
        """What describes this network, where a config describes a whole model around it."""
        return config

    @abstractmethod
    def read(self, config: Config) -> None:
        """Take from the config all that the recipe needs, so that a bad one fails on opening."""

    @abstractmethod
    def forward(self, emit: Emit, x: Value, workload: W) -> Value:
        """The recipe, from the first input to the first output."""

    @abstractmethod
    def inputs(self, workload: W) -> dict[str, Shape]: ...

    @abstractmethod
    def default_step(self, batch: int, seq: int | None) -> W: ...

    @abstractmethod
    def step_for(self, inputs: Mapping[str, Array]) -> tuple[W, Mapping[str, Array]]:
        """The step that these arrays call for, and an array for each of its inputs."""

    def flow(self, workload: Workload) -> ModelFlow:
        flow, step = ModelFlow(self.name), cast(W, workload)
        for name, shape in self.inputs(step).items():
            flow.input(name, shape)
        recipe = transform(self.family, lambda emit, x: self.forward(emit, x, step))
        return flow.stage(recipe).output(self.output)

    def _workload(self, phase: str | None, batch: int, seq: int | None, past: int | None) -> W:
        if phase == "decode" or past:
            raise StudioError(f"{self.name} is an encoder, so it has no decode phase and no past")
        return self.default_step(batch, seq)

    def preset(self, workload: Workload) -> str:
        return self.preset_name

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        workload, arrays = self.step_for(inputs)
        if self.checkpoint and not self.checkpoint.is_local:
            self.checkpoint.fetch()  # A run returns every output, so settle `stores` first.
            self._graphs.clear()
        return workload, conform(self.graph(workload), arrays)

    def stores(self, key: str) -> bool:
        """Whether there is this optional tensor. Weights are never fetched just to ask."""
        checkpoint = self.checkpoint
        return (checkpoint is None or checkpoint.is_local) and self.weights.has(key)


def lengths(inputs: Mapping[str, Array], name: str, *axes: str) -> Dims:
    """The shape of an input that must have these axes."""
    shape = np.shape(inputs[name])
    if len(shape) != len(axes) or 0 in shape:
        raise StudioError(f"input {name!r} has shape {list(shape)}, not [{', '.join(axes)}]")
    return shape


def captioned(batch: int, what: str) -> str:
    """How a workload describes itself."""
    return f"batch {batch}, {what}" if batch > 1 else what
