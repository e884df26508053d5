"""The base class of models that a config.json describes, and the files that they read."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from rlx_studio.files import FileVersion, read_text
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.weights import RandomWeights, WeightSource
from rlx_studio.ir.graph import Graph
from rlx_studio.models.files.config import Config
from rlx_studio.models.files.json_text import parse_json
from rlx_studio.models.files.repository import Repository
from rlx_studio.models.files.safetensors import WHOLE, Checkpoint, Renames
from rlx_studio.models.files.tokenizer import Tokenizer, build_tokenizer
from rlx_studio.models.model import Model, Workload

QUANTISATION = "quantization_config"


@dataclass(frozen=True)
class ModelFiles:
    name: str
    config: Config
    repository: Repository | None = None
    """The files beside the config."""
    has_weights: bool = False
    weights: WeightSource | None = None
    """Where the weights are, by the recipe's names, if not in the repository's safetensors."""
    interleaved_rope: bool = False
    """Whether a decoder's q and k rows are ordered so that RoPE turns neighbours."""
    gains_include_one: bool = False
    """Whether the norms that multiply by 1 + w hold that sum."""
    files: tuple[FileVersion, ...] = ()
    """What the config was read from."""


def family_key(config: Config) -> str:
    """Where a config names its family. Those of `diffusers` name a class."""
    return "_class_name" if "_class_name" in config and "model_type" not in config else "model_type"


class Pretrained(Model):
    renames: ClassVar[Renames] = ()
    weights_file: ClassVar[str] = WHOLE

    def __init__(self, source: ModelFiles) -> None:
        source.config.ignore(QUANTISATION)
        if QUANTISATION in source.config and not source.has_weights:
            warnings.warn(
                f"{source.name}'s {QUANTISATION} is not applied to random weights;"
                " --set storage.weights chooses their format",
                stacklevel=2,
            )
        self.name = source.name
        self.family = source.config.values[family_key(source.config)]
        self.random_weights = not source.has_weights
        self._source = source
        self._graphs: dict[Workload, Graph] = {}
        self.checkpoint: Checkpoint | None = None
        """The safetensors files, if they are where the weights come from."""
        if source.has_weights and source.repository and not source.weights:
            self.checkpoint = Checkpoint.open(source.repository, self.renames, self.weights_file)
        self.files = source.files + (self.checkpoint.files if self.checkpoint else ())

    @abstractmethod
    def flow(self, workload: Workload) -> ModelFlow:
        """The recipe. It gives every stage its sizes, so that building reads no weights."""

    def check_weights(self, graph: Graph) -> None:
        if QUANTISATION in self._source.config and not self.random_weights:
            reason = "Studio reads no such weights; time it with --random-weights, or use GGUF"
            raise self._source.config.refusal(QUANTISATION, reason)
        super().check_weights(graph)

    def _graph(self, workload: Workload) -> Graph:
        key = replace(workload, past=0)
        if key not in self._graphs:
            self._graphs[key] = self.flow(workload).build(self.weights).hir
        return self._graphs[key]

    @property
    def weights(self) -> WeightSource:
        given = None if self.random_weights else self._source.weights
        return given or self.checkpoint or RandomWeights()

    @cached_property
    def stop_tokens(self) -> frozenset[int]:
        repository, configs = self._source.repository, [self._source.config]
        if repository and (file := repository.fetch_optional("generation_config.json")):
            configs.append(Config.read(file))
        return frozenset(token for config in configs for token in config.items("eos_token_id", int))

    def tokenizer(self) -> Tokenizer | None:
        repository = self._source.repository
        if not repository or not (file := repository.fetch_optional("tokenizer.json")):
            return None
        return build_tokenizer(parse_json(read_text(file), file), file)
