"""Weights in safetensors files, whole or sharded. Nothing is opened until a tensor is needed."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text, reading
from rlx_studio.flow.weights import WeightSource, require_shape
from rlx_studio.ir.types import Array, Dims, DType
from rlx_studio.ir.weights import Weight
from rlx_studio.models.json_text import parse_json
from rlx_studio.models.neighbours import neighbour
from rlx_studio.models.repository import Repository

WHOLE = "model.safetensors"

Renames = tuple[tuple[str, str], ...]
"""Patterns and replacements that turn the names in a file into those that a recipe uses."""

_FORMATS = {"F32": DType.F32, "F16": DType.F16, "BF16": DType.BF16}


class Tensor(NamedTuple):
    file: Path
    format: str
    shape: Dims
    offset: int


@dataclass(frozen=True)
class Checkpoint(WeightSource):
    repository: Repository
    renames: Renames = ()
    whole: str = WHOLE
    """The name of the file, if there are no shards."""

    @property
    def index(self) -> str:
        return f"{self.whole}.index.json"

    @property
    def is_local(self) -> bool:
        """Whether reading the headers would download nothing."""
        find = self.repository.find
        index = find(self.index)
        return bool(find(self.whole) or (index and all(map(find, _shard_names(index)))))

    def has(self, key: str) -> bool:
        return key in _tensors(self)

    def shape(self, key: str) -> Dims:
        return self.tensor(key).shape

    def weight(self, key: str, shape: Dims) -> Weight:
        return Stored(key, shape, self)

    def tensor(self, key: str) -> Tensor:
        tensors = _tensors(self)
        if key not in tensors:
            listing = self.whole if self.repository.find(self.whole) else self.index
            raise StudioError(f"{self.repository}/{listing} has no tensor {key!r}")
        return tensors[key]

    def fetch(self) -> list[Path]:
        """The weight files, downloaded if need be."""
        repository = self.repository
        cached = repository.find(self.whole) or repository.find(self.index)
        listing = cached or repository.fetch(self.whole) or repository.fetch(self.index)
        if listing is None:
            raise StudioError(
                f"{repository} has neither {self.whole} nor {self.index}, and Studio reads no"
                " other weights; to use random ones, open its config.json"
            )
        if listing.name == self.whole:
            return [listing]
        shards = []
        for name in _shard_names(listing):
            if (shard := repository.fetch(name)) is None:
                raise StudioError(f"{repository} lacks {name}, which its {self.index} lists")
            shards.append(shard)
        return shards


@dataclass(frozen=True)
class Stored(Weight):
    checkpoint: Checkpoint

    def locate(self) -> Tensor:
        """Where the values are, once the header shows them to be what the model needs."""
        tensor = self.checkpoint.tensor(self.name)
        what = f"tensor {self.name!r} in {tensor.file}"
        if tensor.format not in _FORMATS:
            raise StudioError(f"{what} is {tensor.format}, but Studio reads {', '.join(_FORMATS)}")
        require_shape(what, tensor.shape, self.shape)
        return tensor

    def load(self) -> Array:
        file, format, shape, offset = self.locate()
        try:
            return np.asarray(np.memmap(file, _FORMATS[format].numpy, "r", offset, shape))
        except (OSError, ValueError) as error:
            raise StudioError(f"cannot read tensor {self.name!r} in {file}: {error}") from None


@lru_cache(maxsize=16)
def _tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for file in checkpoint.fetch():
        for name, tensor in _header(file).items():
            for pattern, replacement in checkpoint.renames:
                name = re.sub(pattern, replacement, name)
            if name in tensors:
                raise StudioError(f"{checkpoint.repository} holds tensor {name!r} twice")
            tensors[name] = tensor
    return tensors


def _shard_names(index: Path) -> list[str]:
    document = parse_json(read_text(index), index)
    shards = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(shards, dict) or not all(isinstance(x, str) for x in shards.values()):
        raise StudioError(f"{index} must have a weight_map that gives each tensor's file")
    names = sorted(set(shards.values()))
    for name in names:
        if neighbour(index, name).suffix != ".safetensors":
            raise StudioError(f"{index} names the shard {name!r}, which is no .safetensors file")
    return names


def _header(file: Path) -> dict[str, Tensor]:
    """The library validates the file, but does not give the offsets that mapping it needs."""
    from safetensors import SafetensorError, safe_open

    try:
        with reading(file) as stream, safe_open(file, framework="numpy"):
            start = stream.read(8)
            length = int.from_bytes(start, "little")
            entries = json.loads(stream.read(length))
    except SafetensorError as error:
        raise StudioError(f"{file} is truncated, or is not a safetensors file: {error}") from None
    entries.pop("__metadata__", None)
    data = len(start) + length
    return {
        name: Tensor(file, entry["dtype"], tuple(entry["shape"]), data + entry["data_offsets"][0])
        for name, entry in entries.items()
    }
