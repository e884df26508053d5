"""Reading an ONNX file without its weights, which are memory-mapped when a device asks."""

import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx.inliner import inline_local_functions

from rlx_studio.errors import StudioError
from rlx_studio.ir.types import Array, DType
from rlx_studio.ir.weights import Literal, Weight
from rlx_studio.models.onnx.tensors import COMPUTED, SMALL
from rlx_studio.models.repository import Hub

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
"""Field numbers in a model, a graph and a tensor."""


@dataclass(frozen=True)
class DataFile:
    """The model's own file, or one that it names."""

    model: Path
    location: str
    version: int
    """Tells a file from the same one after it was saved again."""
    hub: Hub | None

    def locate(self) -> Path:
        file = self.model.parent / self.location
        if self.hub and not file.exists():
            self.hub.fetch(self.hub.name_of(file))
        if not file.is_file():
            raise StudioError(f"{self.model} keeps weights in {self.location}, which is missing")
        # In the hub's cache, the model and its data are both links into one other folder.
        real = file.resolve()
        beside = real.parent == self.model.resolve().parent
        if not (self.hub or beside or real.is_relative_to(self.model.parent.resolve())):
            raise _outside(self.model, self.location)
        return file


@dataclass(frozen=True)
class Mapped(Weight):
    file: DataFile
    offset: int
    dtype: np.dtype[Any]

    def load(self) -> Array:
        path = self.file.locate()
        try:
            return np.asarray(np.memmap(path, self.dtype, "r", self.offset, self.shape))
        except OSError as error:
            raise StudioError(f"cannot read {path}: {error.strerror}") from None
        except ValueError:
            raise StudioError(f"{path} is truncated: it ends before {self.name!r} does") from None


class OnnxFile:
    def __init__(self, path: Path, hub: Hub | None = None) -> None:
        self.path = path.absolute()
        self._hub = hub
        with path.open("rb") as stream:
            if stream.read(8) == b"version ":
                raise StudioError(f"{path} is a Git LFS pointer; run `git lfs pull` to get it")
            try:
                with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    self.model = _without_weights(data, path.name)
            except (DecodeError, IndexError, ValueError):
                raise StudioError(f"{path} is truncated, or is not an ONNX file") from None
        if self.model.functions:
            self.model = inline_local_functions(self.model)
        if not self.model.graph.output:
            raise StudioError(f"{path} holds no ONNX graph with an output")

    def tensor(self, proto: onnx.TensorProto) -> Array | Weight:
        """Floats become weights, unless they are few. Anything else is known on the host."""
        dtype, shape = numpy_type(proto.data_type), tuple(proto.dims)
        if is_weight(proto):
            if proto.data_location == proto.EXTERNAL:
                return self._mapped(proto)
            return Literal.of(proto.name, onnx.numpy_helper.to_array(proto))
        if proto.data_location == proto.EXTERNAL:
            return self._mapped(proto).load() if math.prod(shape) else np.empty(shape, dtype)
        return np.asarray(onnx.numpy_helper.to_array(proto))

    def _mapped(self, proto: onnx.TensorProto) -> Mapped:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        dtype, shape = numpy_type(proto.data_type), tuple(proto.dims)
        for path in (PurePosixPath(location), PureWindowsPath(location)):
            if path.anchor or ".." in path.parts or "\0" in location:
                raise _outside(self.path, location)
        size = math.prod(shape) * dtype.itemsize
        if offset < 0 or int(entries.get("length", size)) != size:
            raise StudioError(
                f"tensor {proto.name!r} does not hold the {size} bytes of {dtype}{list(shape)}"
            )
        file = self.path.parent / location
        version = file.stat().st_mtime_ns if file.exists() and not self._hub else 0
        data = DataFile(self.path, location, version, self._hub)
        return Mapped(proto.name, shape, data, offset, dtype)


def numpy_type(element: int) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(element)
    except KeyError:
        raise StudioError(f"{element} is not an ONNX element type") from None
    return dtype


def is_weight(proto: onnx.TensorProto) -> bool:
    floats = COMPUTED.get(numpy_type(proto.data_type).name) is DType.F32
    return floats and math.prod(proto.dims) > SMALL


def _outside(model: Path, location: str) -> StudioError:
    return StudioError(f"{model} names the data file {location!r}, which is outside its folder")


class _Field(NamedTuple):
    number: int
    whole: slice
    content: slice


def _without_weights(data: mmap.mmap, own_name: str) -> onnx.ModelProto:
    """Weights inside the file become external data that points back into it."""

    def merge(message: Any, span: slice, apart: int) -> list[slice]:
        fields = list(_fields(data, span))
        message.MergeFromString(b"".join(data[x.whole] for x in fields if x.number != apart))
        return [field.content for field in fields if field.number == apart]

    model = onnx.ModelProto()
    for graph in merge(model, slice(0, len(data)), _GRAPH):
        for span in merge(model.graph, graph, _INITIALIZER):
            tensor = model.graph.initializer.add()
            for raw in merge(tensor, span, _RAW_DATA):
                if not is_weight(tensor):
                    tensor.raw_data = data[raw]
                    continue
                tensor.data_location = tensor.EXTERNAL
                place = {"location": own_name, "offset": raw.start, "length": raw.stop - raw.start}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model


def _fields(data: mmap.mmap, span: slice) -> Iterator[_Field]:
    """The fields of one protobuf message."""
    start = span.start
    while start < span.stop:
        tag, content = _varint(data, start)
        match tag & 7:
            case 0:
                _, end = _varint(data, content)
            case 2:
                length, content = _varint(data, content)
                end = content + length
            case kind:
                end = content + {1: 8, 5: 4}.get(kind, span.stop)
        if end > span.stop:
            raise DecodeError
        yield _Field(tag >> 3, slice(start, end), slice(content, end))
        start = end


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[start + index] & 0x7F) << 7 * index
        if data[start + index] < 0x80:
            return value, start + index + 1
    raise DecodeError
