"""A folder or a hub id that has no recipe, as a `Model`: one export for each set of shapes."""

import json
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.files import write_whole
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.types import Array, Dims
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.json_text import parse_json
from rlx_studio.models.files.repository import Hub
from rlx_studio.models.files.safetensors import WHOLE, Checkpoint
from rlx_studio.models.inputs import require_names
from rlx_studio.models.model import Model, Workload
from rlx_studio.models.readers.onnx.model import OnnxModel
from rlx_studio.models.readers.onnx.signature import OnnxWorkload
from rlx_studio.models.readers.onnx.storage import OnnxFile
from rlx_studio.models.readers.pytorch.cache import digest, export_folder
from rlx_studio.models.readers.pytorch.extra import require_extra

if TYPE_CHECKING:
    from rlx_studio.models.readers.pytorch.loading import Loaded

_Shapes = tuple[tuple[str, Dims], ...]

_OPTIONAL = ("attention_mask", "decoder_attention_mask", "token_type_ids", "pixel_mask")
"""Inputs of integers, which a run may give or leave out."""


class ExportedCheckpoint(Model):
    family = "pytorch"

    def __init__(self, source: ModelFiles, no_recipe: StudioError) -> None:
        self.name, self.random_weights = source.name, not source.has_weights
        config, repository = source.config, source.repository
        config.require(quantization_config=None)
        self._config: Any = parse_json(config.text, config.origin)
        self._no_recipe = no_recipe
        self._is_timm = "pretrained_cfg" in config
        if not self._is_timm and "model_type" not in self._config:
            raise no_recipe
        problem = self.name if self._is_timm else f"{no_recipe}. Any other model"
        require_extra(problem, "timm" if self._is_timm else "transformers")
        self._checkpoint = (
            Checkpoint.open(repository, (), WHOLE) if repository and source.has_weights else None
        )
        self.files = source.files + (self._checkpoint.files if self._checkpoint else ())
        weights = repository if isinstance(repository, Hub) else self.files
        self._folder = export_folder(config.text, self._checkpoint and weights)
        self._exported = lru_cache(8)(self._open_export)
        self._ports = self._read_ports()

    def _workload(
        self, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> Workload:
        if phase == "decode" or past:
            raise StudioError(f"{self.name} is exported without a cache, so it has no past tokens")
        if seq and not any(free for _, _, free in self._ports.values()):
            raise StudioError(f"{self.name} has inputs of a fixed size, so seq cannot be set")
        shapes = (
            (name, (batch, *(seq if seq and axis in free else n for axis, n in enumerate(shape))))
            for name, (_, shape, free) in self._ports.items()
        )
        return self._exported(tuple(shapes)).workload()

    def _graph(self, workload: Workload) -> Graph:
        return self._export_for(workload).graph(workload)

    def preset(self, workload: Workload) -> str:
        return "default"

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        required = [name for name in self._ports if name not in _OPTIONAL]
        require_names(inputs, required, _OPTIONAL)
        names = (name for name in dict.fromkeys([*self._ports, *_OPTIONAL]) if name in inputs)
        return self._exported(tuple((name, np.shape(inputs[name])) for name in names)).bind(inputs)

    def example_inputs(self, workload: Workload) -> dict[str, Array]:
        return self._export_for(workload).example_inputs(workload)

    def present(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """Every export declares the same types."""
        return self._latest.present(outputs)

    def _export_for(self, workload: Workload) -> OnnxModel:
        assert isinstance(workload, OnnxWorkload), "it comes from `workload` or `bind`"
        return self._exported(tuple((x.name, x.shape) for x in workload.arguments))

    def _read_ports(self) -> dict[str, tuple[str, list[int], list[int]]]:
        if not (file := self._folder / "inputs.json").exists():
            ports = self._loaded.ports
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(file, json.dumps(ports))
        return dict(json.loads(file.read_bytes()))

    def _open_export(self, shapes: _Shapes) -> OnnxModel:
        if not (file := self._folder / f"{digest(shapes)}.onnx").exists():
            self._export(shapes, file)
        self._latest = OnnxModel(OnnxFile(file), self.name)
        return self._latest

    def _export(self, shapes: _Shapes, file: Path) -> None:
        import torch

        from rlx_studio.models.readers.pytorch import export

        module, ports, missing = self._loaded
        inputs = {
            name: torch.from_numpy(np.ones(shape, ports[name].dtype if name in ports else "int64"))
            for name, shape in shapes
        }
        title = f"{self.name} for {', '.join(f'{name} {list(shape)}' for name, shape in shapes)}"
        program = export.trace(title, module, (), inputs)
        if lacking := sorted(missing & export.weights_read(program)):
            first = lacking[0].removeprefix("model.")
            raise StudioError(f"{self.name} lacks {len(lacking)} of its weights, first {first!r}")
        export.save_onnx(self.name, program, file)

    @cached_property
    def _loaded(self) -> "Loaded":
        import torch

        from rlx_studio.models.readers.pytorch import export, loading

        if not self._is_timm:
            self._require_known_type()
        for file in self.files:
            file.require_current()
        files = self._checkpoint.fetch() if self._checkpoint else []
        with export.step(f"loading {self.name}"), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            load = loading.from_timm if self._is_timm else loading.from_transformers
            return load(self._config, files)

    def _require_known_type(self) -> None:
        from transformers import CONFIG_MAPPING

        if str(self._config["model_type"]) not in CONFIG_MAPPING:
            own = (
                ", and Studio never runs a repository's code" if "auto_map" in self._config else ""
            )
            raise StudioError(f"{self._no_recipe}. Nor does transformers know that type{own}")
