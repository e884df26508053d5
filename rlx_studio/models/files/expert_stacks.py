"""Expert weights as stacked tensors, from either layout that checkpoints have."""

import re
from dataclasses import dataclass

import numpy as np

from rlx_studio.flow.weights import WeightSource
from rlx_studio.ir.types import Array, Dims
from rlx_studio.ir.weights import Weight
from rlx_studio.models.files.safetensors import Checkpoint, StoredTensor

_STACK = re.compile(r"(?P<prefix>.+\.experts)\.(?P<part>gate|up|down)_proj\.weight")


@dataclass(frozen=True)
class StackedExperts(WeightSource):
    """A checkpoint that also has `<mlp>.experts.gate_proj.weight`, and so for up and down."""

    checkpoint: Checkpoint

    def has(self, key: str) -> bool:
        return self.checkpoint.has(key)

    def shape(self, key: str) -> Dims:
        return self.checkpoint.shape(key)

    def weight(self, key: str, shape: Dims) -> Weight:
        if stack := _STACK.fullmatch(key):
            return Stack(key, shape, self.checkpoint, stack["prefix"], stack["part"])
        return self.checkpoint.weight(key, shape)


@dataclass(frozen=True)
class Stack(Weight):
    """`[experts, out, in]`. The layout is looked up late, so that inspecting opens no weights."""

    checkpoint: Checkpoint
    prefix: str
    part: str

    def tensors(self) -> list[StoredTensor]:
        """One for all experts, in which gate and up share rows; or else one for each expert."""
        count, rows, columns = self.shape
        if not self.checkpoint.has(joined := f"{self.prefix}.gate_up_proj"):
            names = (f"{self.prefix}.{index}.{self.part}_proj.weight" for index in range(count))
            return [StoredTensor(name, (rows, columns), self.checkpoint) for name in names]
        if self.part == "down":
            return [StoredTensor(f"{self.prefix}.down_proj", self.shape, self.checkpoint)]
        return [StoredTensor(joined, (count, 2 * rows, columns), self.checkpoint)]

    def locate(self) -> None:
        for tensor in self.tensors():
            tensor.locate()

    def load(self) -> Array:
        tensors, rows = self.tensors(), self.shape[1]
        if len(tensors[0].shape) == 3:
            start = rows if self.part == "up" else 0
            return tensors[0].load()[:, start : start + rows]
        return np.stack([tensor.load() for tensor in tensors])
