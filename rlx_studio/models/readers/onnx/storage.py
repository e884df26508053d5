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
from rlx_studio.models.files.repository import Folder, Hub, Repository
from rlx_studio.models.files.tensor_bytes import read_array
from rlx_studio.models.readers.onnx.packed import BitFields, Codes
from rlx_studio.models.readers.onnx.tensors import CODE_BITS, is_weight, numpy_type
from rlx_studio.models.readers.onnx.validation import inlined, sort_nodes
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
    seeks_rows = True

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
        sort_nodes(self.model.graph)
        for tensor in self.model.graph.initializer:
            if tensor.data_location == tensor.EXTERNAL:
                self._data_file(tensor)
        if not self.model.graph.output:
            raise StudioError(f"{path} holds no ONNX graph with an output")

    @property
    def repository(self) -> Repository:
        """Where its tokenizer and configs are. Exporters often put the file one folder down."""
        folder = self.path.parent
        return self._hub or Folder(folder.parent if folder.name == "onnx" else folder)

    def tensor(self, proto: onnx.TensorProto) -> Array | Weight:
        """Floats and codes become weights, unless they are few. The rest is known on the host."""
        if not is_weight(proto):
            return self.array(proto)
        dtype = numpy_type(proto.data_type).name
        if proto.data_location == proto.EXTERNAL:
            weight = self._stored(proto)
        else:
            weight = Literal.of(proto.name, onnx.numpy_helper.to_array(proto))
        if dtype not in CODE_BITS:
            return weight
        codes = Codes.of(weight, CODE_BITS[dtype], signed=dtype.startswith("int"))
        return replace(codes, shape=tuple(proto.dims))

    def array(self, proto: onnx.TensorProto) -> Array:
        dtype, shape = numpy_type(proto.data_type), tuple(proto.dims)
        if proto.data_location != proto.EXTERNAL:
            return np.asarray(onnx.numpy_helper.to_array(proto))
        values = self._stored(proto).load() if math.prod(shape) else np.empty(0)
        return np.asarray(values, dtype).reshape(shape)

    def locate_weights(self) -> None:
        """Fetch external data if need be, and check that it is all there."""
        for proto in self.model.graph.initializer:
            if proto.data_location == proto.EXTERNAL:
                self._external(proto).locate()

    def _stored(self, proto: onnx.TensorProto) -> Weight:
        stored, dtype = self._external(proto), numpy_type(proto.data_type).name
        if CODE_BITS.get(dtype) != 4:
            return stored
        return BitFields(proto.name, (math.prod(proto.dims),), stored, 4, dtype == "int4")

    def _external(self, proto: onnx.TensorProto) -> External:
        entries = _entries(proto)
        offset = int(entries.get("offset", 0))
        dtype, shape = numpy_type(proto.data_type), tuple(proto.dims)
        if CODE_BITS.get(dtype.name) == 4:
            dtype, shape = np.dtype(np.uint8), (-(-math.prod(shape) // 2),)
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
