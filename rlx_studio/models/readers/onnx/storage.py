"""ONNX files and their external data. Weights are read only when a device needs them."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion
from rlx_studio.ir.types import Array
from rlx_studio.ir.weights import Literal, Weight
from rlx_studio.models.files.paths import referenced_file
from rlx_studio.models.files.repository import Hub
from rlx_studio.models.files.tensor_bytes import read_array
from rlx_studio.models.readers.onnx.tensors import is_weight, numpy_type
from rlx_studio.models.readers.onnx.validation import inlined
from rlx_studio.models.readers.onnx.wire import read_model


@dataclass(frozen=True)
class DataFile:
    """The model's own file, or one that it names."""

    model: Path
    location: str
    version: FileVersion | None
    """None if it is yet to come from the hub."""
    hub: Hub | None

    def locate(self) -> FileVersion:
        file = referenced_file(self.model, self.location)
        if self.hub and not file.exists():
            self.hub.fetch(self.hub.name_of(file))
        if not file.is_file():
            raise StudioError(f"{self.model} keeps weights in {self.location}, which is missing")
        return self.version or FileVersion.of(file)


@dataclass(frozen=True)
class External(Weight):
    file: DataFile
    offset: int
    dtype: np.dtype[Any]

    def locate(self) -> FileVersion:
        file, size = self.file.locate(), math.prod(self.shape) * self.dtype.itemsize
        file.require_current()
        if file.path.stat().st_size < self.offset + size:
            raise StudioError(f"{file.path} is truncated: it ends before {self.name!r} does")
        return file

    def load(self) -> Array:
        return read_array(self.locate(), self.offset, self.dtype, self.shape)

    def rows(self, start: int, count: int) -> Weight:
        span = super().rows(start, count)
        skipped = start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, name=span.name, shape=span.shape, offset=self.offset + skipped)


class OnnxFile:
    def __init__(self, path: Path, hub: Hub | None = None) -> None:
        self.path = path.absolute()
        self._hub = hub
        self.versions = {path.name: FileVersion.of(path)}
        """Of this file and its external data, by location."""
        self._awaited: set[str] = set()
        self.model = inlined(read_model(path), path)
        for tensor in self.model.graph.initializer:
            if tensor.data_location == tensor.EXTERNAL:
                self._data_file(tensor)
        if not self.model.graph.output:
            raise StudioError(f"{path} holds no ONNX graph with an output")

    def tensor(self, proto: onnx.TensorProto) -> Array | Weight:
        """Floats become weights, unless they are few. Anything else is known on the host."""
        dtype, shape = numpy_type(proto.data_type), tuple(proto.dims)
        if is_weight(proto):
            if proto.data_location == proto.EXTERNAL:
                return self._external(proto)
            return Literal.of(proto.name, onnx.numpy_helper.to_array(proto))
        if proto.data_location == proto.EXTERNAL:
            return self._external(proto).load() if math.prod(shape) else np.empty(shape, dtype)
        return np.asarray(onnx.numpy_helper.to_array(proto))

    def _external(self, proto: onnx.TensorProto) -> External:
        entries = _entries(proto)
        offset = int(entries.get("offset", 0))
        dtype, shape = numpy_type(proto.data_type), tuple(proto.dims)
        size = math.prod(shape) * dtype.itemsize
        if offset < 0 or int(entries.get("length", size)) != size:
            raise StudioError(
                f"tensor {proto.name!r} does not hold the {size} bytes of {dtype}{list(shape)}"
            )
        return External(proto.name, shape, self._data_file(proto), offset, dtype)

    def _data_file(self, proto: onnx.TensorProto) -> DataFile:
        """Every graph gets the version that was seen first, whenever it is built."""
        location = _entries(proto).get("location", "")
        if location not in self.versions:
            file = referenced_file(self.path, location)
            if self._hub and not file.exists():
                self._awaited.add(location)
            if location not in self._awaited:
                self.versions[location] = FileVersion.of(file)
        return DataFile(self.path, location, self.versions.get(location), self._hub)


def _entries(proto: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.external_data}
