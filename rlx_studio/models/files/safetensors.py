"""Weights in safetensors files, whole or sharded. Nothing is opened until a tensor is needed."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion, read_text, reading
from rlx_studio.flow.weights import WeightSource, require_shape
from rlx_studio.ir.types import Array, Dims, Format
from rlx_studio.ir.weights import Rows, Weight
from rlx_studio.models.files.json_text import parse_json
from rlx_studio.models.files.paths import referenced_file
from rlx_studio.models.files.repository import Repository
from rlx_studio.models.files.tensor_bytes import read_array

WHOLE = "model.safetensors"

Renames = tuple[tuple[str, str], ...]
"""Patterns and replacements that turn the names in a file into those that a recipe uses."""

_FORMATS = {"F32": Format.F32, "F16": Format.F16, "BF16": Format.BF16}


class TensorEntry(NamedTuple):
    file: FileVersion
    format: str
    shape: Dims
    offset: int


@dataclass(frozen=True)
class Checkpoint(WeightSource):
    repository: Repository
    renames: Renames
    whole: str
    """The name of the file, if there are no shards."""
    files: tuple[FileVersion, ...] = field(default=(), hash=False)
    """Those that were on this machine when it was opened. A commit pins any that come later."""

    @classmethod
    def open(cls, repository: Repository, renames: Renames, whole: str) -> Self:
        find = repository.find
        listing = find(whole) or find(cls(repository, renames, whole).index)
        files = [FileVersion.of(listing)] if listing else []
        if listing and listing.name != whole:
            with suppress(StudioError):  # A bad index matters only once a tensor is needed.
                files += map(FileVersion.of, filter(None, map(find, _shard_names(listing))))
        return cls(repository, renames, whole, tuple(files))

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
        return StoredTensor(key, shape, self)

    def tensor(self, key: str) -> TensorEntry:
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
class StoredTensor(Weight):
    checkpoint: Checkpoint
    seeks_rows = True

    def locate(self) -> TensorEntry:
        """Where the values are, once the header shows them to be what the model needs."""
        tensor = self.checkpoint.tensor(self.name)
        what = f"tensor {self.name!r} in {tensor.file.path}"
        if tensor.format not in _FORMATS:
            raise StudioError(f"{what} is {tensor.format}, but Studio reads {', '.join(_FORMATS)}")
        require_shape(what, tensor.shape, self.shape)
        return tensor

    def load(self) -> Array:
        return self.span(0, self.shape)

    def span(self, start: int, shape: Dims) -> Array:
        """Values that begin at this row."""
        tensor = self.locate()
        dtype = np.dtype(_FORMATS[tensor.format].numpy)
        skipped = start * math.prod(self.shape[1:]) * dtype.itemsize
        return read_array(tensor.file, tensor.offset + skipped, dtype, shape)

    def rows(self, start: int, count: int) -> Weight:
        span = super().rows(start, count)
        return StoredRows(span.name, span.shape, self, start)


@dataclass(frozen=True)
class StoredRows(Rows):
    """Reads no more of the file than its own rows."""

    whole: StoredTensor
    seeks_rows = True

    def load(self) -> Array:
        return self.whole.span(self.start, self.shape)

    def rows(self, start: int, count: int) -> Weight:
        return self.whole.rows(self.start + start, count)


@lru_cache(maxsize=16)
def _tensors(checkpoint: Checkpoint) -> dict[str, TensorEntry]:
    tensors: dict[str, TensorEntry] = {}
    opened = {version.path: version for version in checkpoint.files}
    for version in checkpoint.files:
        version.require_current()
    for file in checkpoint.fetch():
        for name, tensor in _header(opened.get(file) or FileVersion.of(file)).items():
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
        if referenced_file(index, name).suffix != ".safetensors":
            raise StudioError(f"{index} names the shard {name!r}, which is no .safetensors file")
    return names


def _header(file: FileVersion) -> dict[str, TensorEntry]:
    """The library validates the file, but does not give the offsets that reading a part needs."""
    from safetensors import SafetensorError, safe_open

    try:
        with reading(file.path) as stream, safe_open(file.path, framework="numpy"):
            start = stream.read(8)
            length = int.from_bytes(start, "little")
            entries = json.loads(stream.read(length))
    except SafetensorError as error:
        raise StudioError(
            f"{file.path} is truncated, or is not a safetensors file: {error}"
        ) from None
    entries.pop("__metadata__", None)
    data = len(start) + length
    return {
        name: TensorEntry(
            file, entry["dtype"], tuple(entry["shape"]), data + entry["data_offsets"][0]
        )
        for name, entry in entries.items()
    }
