"""The exports of a checkpoint that has no recipe. Only one that is not cached imports torch."""

import json
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.files import write_whole
from rlx_studio.ir.types import Dims
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.json_text import parse_json
from rlx_studio.models.files.repository import Hub
from rlx_studio.models.files.safetensors import WHOLE, Checkpoint
from rlx_studio.models.readers.onnx.model import OnnxModel
from rlx_studio.models.readers.onnx.storage import OnnxFile
from rlx_studio.models.readers.pytorch.cache import digest, export_folder
from rlx_studio.models.readers.pytorch.extra import require_extra, step
from rlx_studio.models.readers.pytorch.ports import Port

if TYPE_CHECKING:
    from rlx_studio.models.readers.pytorch.loading import Loaded

_Shapes = tuple[tuple[str, Dims], ...]


class CheckpointExports:
    latest: OnnxModel

    def __init__(self, source: ModelFiles, no_recipe: StudioError) -> None:
        self.name, self.random_weights = source.name, not source.has_weights
        config, repository = source.config, source.repository
        self._config: Any = parse_json(config.text, config.origin)
        self._no_recipe = no_recipe
        self._is_timm = "pretrained_cfg" in config
        if not self._is_timm and "model_type" not in self._config:
            raise no_recipe
        problem = self.name if self._is_timm else f"{no_recipe}. Any other model"
        require_extra(problem, "timm" if self._is_timm else "transformers")
        if source.has_weights:
            config.require(quantization_config=None)
        self._config.pop("quantization_config", None)
        self._checkpoint = (
            Checkpoint.open(repository, (), WHOLE) if repository and source.has_weights else None
        )
        self.files = source.files + (self._checkpoint.files if self._checkpoint else ())
        weights = repository if isinstance(repository, Hub) else self.files
        self._folder = export_folder(config.text, self._checkpoint and weights)
        self.export = lru_cache(8)(self._open_export)
        self.ports = self._read_ports()

    def _read_ports(self) -> dict[str, Port]:
        if not (file := self._folder / "inputs.json").exists():
            ports = self._loaded.ports
            self._folder.mkdir(parents=True, exist_ok=True)
            write_whole(file, json.dumps(ports))
        return {name: Port(*fields) for name, fields in json.loads(file.read_bytes()).items()}

    def _open_export(self, shapes: _Shapes) -> OnnxModel:
        if not (file := self._folder / f"{digest(shapes)}.onnx").exists():
            self._write_export(shapes, file)
        self.latest = OnnxModel(OnnxFile(file), self.name)
        return self.latest

    def _write_export(self, shapes: _Shapes, file: Path) -> None:
        module, ports, missing = self._loaded
        import torch

        from rlx_studio.models.readers.pytorch import export

        inputs = {name: torch.from_numpy(np.ones(x, ports[name].dtype)) for name, x in shapes}
        title = f"{self.name} for {', '.join(f'{name} {list(shape)}' for name, shape in shapes)}"
        program = export.trace(title, module, (), inputs)
        if lacking := sorted(missing & export.weights_read(program)):
            count, first = len(lacking), lacking[0]
            raise StudioError(f"{self.name} lacks {count} of its weights, first {first!r}")
        export.save_onnx(self.name, program, file)

    @cached_property
    def _loaded(self) -> "Loaded":
        for file in self.files:
            file.require_current()
        with step(f"loading {self.name}"):
            import torch

            from rlx_studio.models.readers.pytorch import loading

            if not self._is_timm:
                self._require_known_type()
            files = self._checkpoint.fetch() if self._checkpoint else []
            load = loading.from_timm if self._is_timm else loading.from_transformers
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                return load(self._config, files)

    def _require_known_type(self) -> None:
        from transformers import CONFIG_MAPPING

        if str(self._config["model_type"]) not in CONFIG_MAPPING:
            own = (
                ", and Studio never runs a repository's code" if "auto_map" in self._config else ""
            )
            raise StudioError(f"{self._no_recipe}. Nor does transformers know that type{own}")
