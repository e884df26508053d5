"""The input signature of an ONNX file, and the lengths of its symbolic axes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.types import Array, Dims, DType
from rlx_studio.models.model import Workload
from rlx_studio.models.readers.onnx.tensors import computed, numpy_type, unsupported
from rlx_studio.models.sanitise import short

_ROLES = {
    "total": r"total|past.*\+|\+.*past",
    "past": "past",
    "batch": "batch",
    "channels": "channel",
    "side": "height|width",
    "seq": "seq|token",
}
"""What the name of an axis says that it counts. The first that matches holds."""

_WIDENED = ("int8", "int16", "uint8", "uint16")
"""Arithmetic on these wraps around, so an input may have one only to be cast."""


class Port(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    kind: DType
    axes: tuple[int | str, ...]
    """A length, or a symbol, which is empty if the axis has no name."""

    @classmethod
    def of(cls, info: onnx.ValueInfoProto, graph: onnx.GraphProto) -> "Port":
        if not info.type.HasField("tensor_type") or not info.type.tensor_type.HasField("shape"):
            raise unsupported("an input that is not a tensor of known rank")
        tensor = info.type.tensor_type
        dtype = numpy_type(tensor.elem_type)
        readers = (node.op_type for node in graph.node if info.name in node.input)
        is_widened = dtype.name in _WIDENED and set(readers) <= {"Cast", "Shape"}
        axes = tuple(
            x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param
            for x in tensor.shape.dim
        )
        return cls(info.name, dtype, DType.I32 if is_widened else computed(dtype), axes)

    def check(self, shape: Dims) -> None:
        pairs = zip(self.axes, shape, strict=False)
        if len(shape) != len(self.axes) or any(type(x) is int and x != n for x, n in pairs):
            wanted = ", ".join(str(axis) or "?" for axis in self.axes)
            raise StudioError(f"input {self.name!r} has shape {list(shape)}, not [{wanted}]")


def roles(ports: Collection[Port]) -> dict[str, tuple[int | str, ...]]:
    """For each port, each axis's length or else what it counts. A symbol counts one thing."""
    leading = {port.axes[0] for port in ports if port.axes} - {""}

    def role(symbol: str, axis: int) -> str:
        named = (role for role, words in _ROLES.items() if re.search(words, symbol, re.IGNORECASE))
        return next(named, "batch" if axis == 0 or symbol in leading else "seq")

    return {
        port.name: tuple(x if isinstance(x, int) else role(x, i) for i, x in enumerate(port.axes))
        for port in ports
    }


class Argument(NamedTuple):
    """What a graph is built for, of one input."""

    name: str
    shape: Dims
    values: tuple[float, ...] | None = None
    """Given if they shape the graph."""

    def array(self, dtype: np.dtype[Any]) -> Array:
        return np.array(self.values or (), dtype).reshape(self.shape)


@dataclass(frozen=True)
class OnnxWorkload(Workload):
    arguments: tuple[Argument, ...] = ()
    guarded: bool = False
    """Whether its graph watches for integers that overflow, as one for given inputs does."""

    def __str__(self) -> str:
        if not self.arguments:
            return "no inputs"
        name, shape, _ = self.arguments[0]
        past = f", past {self.past}" if self.past else ""
        return f"{short(name)} {list(shape)}{past}"
