"""A folder or a hub id that has no recipe, as a `Model`: one export for each set of shapes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

import numpy as np

from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.types import Array, Dims
from rlx_studio.models.inputs import require_names
from rlx_studio.models.model import Given, Model, Workload
from rlx_studio.models.readers.onnx.model import OnnxModel
from rlx_studio.models.readers.onnx.signature import OnnxWorkload
from rlx_studio.models.readers.pytorch.checkpoint import CheckpointExports
from rlx_studio.models.readers.pytorch.ports import BATCH, TOKENS


class ExportedCheckpoint(Model):
    family = "pytorch"

    def __init__(self, exports: CheckpointExports, given: Given | None = None) -> None:
        self.name, self.files = exports.name, exports.files
        self.random_weights = exports.random_weights
        self._exports, self._ports = exports, exports.ports
        self._shapes = given.all_shapes if given else {}
        self._pinned = dict(given.dims) if given else {}
        require_names(self._shapes, (), self._ports)
        axes = dict.fromkeys(axis for port in self._ports.values() for axis in port.axes if axis)
        for axis in self._pinned.keys() - axes.keys():
            raise unknown("axis", axis, axes)
        self._pinned = self._lengths(self._shapes, self._pinned)

    def with_given(self, given: Given) -> Model:
        return ExportedCheckpoint(self._exports, given)

    def given_step(
        self, given: Given, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> tuple[Workload, dict[str, Array] | None]:
        """Inputs that are not given are made up."""
        workload = self.workload(phase, batch, seq, past)
        if not given.arrays:
            return workload, None
        bound, arrays = self.bind(self.example_inputs(workload) | dict(given.arrays))
        assert isinstance(bound, OnnxWorkload)
        return replace(bound, guarded=False, batch=workload.batch, seq=workload.seq), arrays

    def _workload(
        self, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> Workload:
        if phase == "decode" or past:
            raise StudioError(f"{self.name} is exported without a cache, so it has no past tokens")
        ports = {x: y for x, y in self._ports.items() if y.usual or x in self._shapes}
        free = {axis for port in ports.values() for axis in port.axes[1:] if axis}
        if seq and not (free := free - self._pinned.keys()):
            raise StudioError(f"{self.name} has no length left that seq could set")
        if batch > 1 and self._pinned.get(BATCH, batch) != batch:
            raise StudioError(
                f"the given shapes have a batch of {self._pinned[BATCH]}, not {batch}"
            )
        lengths = {BATCH: batch} | (dict.fromkeys(free, seq) if seq else {}) | self._pinned
        shapes = {name: port.sized(lengths) for name, port in ports.items()}
        lengths = self._lengths(shapes, {})
        workload = self._exports.export(tuple(shapes.items())).workload()
        return replace(workload, batch=lengths[BATCH], seq=lengths.get(TOKENS, 1))

    def _graph(self, workload: Workload) -> Graph:
        return self._export_for(workload).graph(workload)

    def preset(self, workload: Workload) -> str:
        return "default"

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        require_names(inputs, [x for x, port in self._ports.items() if port.required], self._ports)
        shapes = {name: np.shape(inputs[name]) for name in self._ports if name in inputs}
        self._lengths(shapes, {})
        return self._exports.export(tuple(shapes.items())).bind(inputs)

    def example_inputs(self, workload: Workload) -> dict[str, Array]:
        return self._export_for(workload).example_inputs(workload)

    def guarded(self, workload: Workload, on: bool = True) -> Workload:
        return self._export_for(workload).guarded(workload, on)

    def host_cache(self, tokens: int) -> NoReturn:
        raise StudioError(f"{self.name} is exported without a cache, so it cannot generate")

    def present(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """Every export declares the same types."""
        return self._exports.latest.present(outputs)

    def _export_for(self, workload: Workload) -> OnnxModel:
        assert isinstance(workload, OnnxWorkload), "it comes from `workload` or `bind`"
        return self._exports.export(tuple((x.name, x.shape) for x in workload.arguments))

    def _lengths(self, shapes: Mapping[str, Dims], known: Mapping[str, int]) -> dict[str, int]:
        """Of the named axes. Shapes that do not fit are refused before a slow export would fail."""
        lengths = dict(known)
        for name, shape in shapes.items():
            port = self._ports[name]
            own = dict(zip(port.axes, shape, strict=False))
            if port.sized(own | lengths) != shape:
                axes = zip(port.axes, port.shape, strict=True)
                wanted = ", ".join(str(lengths.get(axis, axis or n)) for axis, n in axes)
                raise StudioError(f"input {name!r} has shape {list(shape)}, not [{wanted}]")
            lengths |= {axis: n for axis, n in own.items() if axis}
        return lengths
