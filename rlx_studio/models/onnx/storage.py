"""Reading an ONNX file without its weights, which are memory-mapped when a device asks."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.files import reading
from rlx_studio.ir.types import Array
from rlx_studio.ir.weights import Literal, Weight
from rlx_studio.models.neighbours import neighbour
from rlx_studio.models.onnx.soundness import inlined
from rlx_studio.models.onnx.tensors import is_weight, numpy_type
from rlx_studio.models.onnx.wire import read_model
from rlx_studio.models.repository import Hub


@dataclass(frozen=True)
class DataFile:
    """The model's own file, or one that it names."""

    model: Path
    location: str
    version: int
    """Tells a file from the same one after it was saved again."""
    hub: Hub | None

    def locate(self) -> Path:
        file = neighbour(self.model, self.location)
        if self.hub and not file.exists():
            self.hub.fetch(self.hub.name_of(file))
        if not file.is_file():
            raise StudioError(f"{self.model} keeps weights in {self.location}, which is missing")
        return file


@dataclass(frozen=True)
class Mapped(Weight):
    file: DataFile
    offset: int
    dtype: np.dtype[Any]

    def load(self) -> Array:
        path = self.file.locate()
        try:
            with reading(path) as stream:
                return np.asarray(np.memmap(stream, self.dtype, "r", self.offset, self.shape))
        except ValueError:
            raise StudioError(f"{path} is truncated: it ends before {self.name!r} does") from None


class OnnxFile:
    def __init__(self, path: Path, hub: Hub | None = None) -> None:
        self.path = path.absolute()
        self._hub = hub
        self.model = inlined(read_model(path), path)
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
        file = neighbour(self.path, location)
        size = math.prod(shape) * dtype.itemsize
        if offset < 0 or int(entries.get("length", size)) != size:
            raise StudioError(
                f"tensor {proto.name!r} does not hold the {size} bytes of {dtype}{list(shape)}"
            )
        version = file.stat().st_mtime_ns if file.exists() and not self._hub else 0
        data = DataFile(self.path, location, version, self._hub)
        return Mapped(proto.name, shape, data, offset, dtype)
