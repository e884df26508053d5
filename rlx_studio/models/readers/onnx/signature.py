"""The input signature of an ONNX file, and the lengths of its symbolic axes."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.types import Array, Dims, DType
from rlx_studio.models.model import Workload
from rlx_studio.models.readers.onnx.tensors import COMPUTED, UnsupportedError, numpy_type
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


class Port(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    kind: DType
    axes: tuple[int | str, ...] | None
    """A length, or a symbol, which is empty if the axis has no name. None if the rank is open."""

    @classmethod
    def of(cls, info: onnx.ValueInfoProto) -> "Port":
        if not info.type.HasField("tensor_type"):
            raise UnsupportedError("an input that is not a tensor")
        tensor = info.type.tensor_type
        dtype = numpy_type(tensor.elem_type)
        axes = tuple(
            x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param
            for x in tensor.shape.dim
        )
        kind = COMPUTED.get(dtype.name, DType.F32)
        return cls(info.name, dtype, kind, axes if tensor.HasField("shape") else None)

    @property
    def symbols(self) -> tuple[int | str, ...]:
        """Its axes, with a name such as `x[1]` for one that has none."""
        return tuple(f"{self.name}[{i}]" if x == "" else x for i, x in enumerate(self.axes or ()))

    def check(self, shape: Dims) -> None:
        if self.axes is None:
            return
        pairs = zip(self.axes, shape, strict=False)
        if len(shape) != len(self.axes) or any(type(x) is int and x != n for x, n in pairs):
            wanted = ", ".join(str(axis) or "?" for axis in self.axes)
            raise StudioError(f"input {self.name!r} has shape {list(shape)}, not [{wanted}]")


class Axis(NamedTuple):
    """A symbolic axis, where it first appears."""

    port: str
    place: int
    role: str
    """What it counts."""
    named: bool
    """Whether its name says so, and not only its place."""


def symbolic_axes(ports: Collection[Port]) -> dict[str, Axis]:
    """By symbol. A symbol counts one thing."""
    leading, found = {port.symbols[0] for port in ports if port.axes}, dict[str, Axis]()
    for port in ports:
        for place, (symbol, name) in enumerate(zip(port.symbols, port.axes or (), strict=True)):
            if isinstance(symbol, str) and symbol not in found:
                said = [x for x, words in _ROLES.items() if re.search(words, str(name), re.I)]
                role = said[0] if said else "batch" if symbol in leading else "seq"
                found[symbol] = Axis(port.name, place, role, bool(said))
    return found


class Argument(NamedTuple):
    """What a graph is built for, of one input."""

    name: str
    shape: Dims
    values: tuple[float, ...] | None = None
    """Given if they shape the graph."""

    @property
    def is_known(self) -> bool:
        return self.values is not None or 0 in self.shape

    def array(self, dtype: np.dtype[Any]) -> Array:
        return np.array(self.values or (), dtype).reshape(self.shape)


@dataclass(frozen=True)
class OnnxWorkload(Workload):
    arguments: tuple[Argument, ...] = ()
    guarded: bool = False
    """Whether its graph watches for integers that overflow, as one for given inputs does."""
    negative_ids: bool = False
    guesses: str = field(default="", compare=False)
    """What to tell the user of the lengths that nobody gave, if the graph cannot be built."""

    def __str__(self) -> str:
        if not self.arguments:
            return "no inputs"
        name, shape, _ = self.arguments[0]
        past = f", past {self.past}" if self.past else ""
        return f"{short(name)} {list(shape)}{past}"
