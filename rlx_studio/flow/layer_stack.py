"""LayerStack: a sequence of stages that is assembled outside any flow."""

from collections.abc import Iterable
from typing import Self

from rlx_studio.flow.emit import FlowStage
from rlx_studio.flow.methods import StageMethods
from rlx_studio.flow.stages import chained


class LayerStack(StageMethods):
    """The stages of one layer. Its name, if it has one, becomes their scope."""

    def __init__(self, name: str = "") -> None:
        super().__init__()
        self.name = name

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(name)

    def stages(self, stages: Iterable[FlowStage]) -> Self:
        return self.sequence(stages)

    def build(self) -> FlowStage:
        return chained(self._stages, self.name)
