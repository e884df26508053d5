"""Empty outputs. A graph holds no empty tensor, so it gives the shape of one under another name."""

from collections.abc import Mapping

import numpy as np

from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.types import Array, Dims
from rlx_studio.models.readers.integers import literal

_PREFIX = "shape of the empty "


def marker(builder: Builder, name: str, shape: Dims) -> dict[str, Value]:
    return {_PREFIX + name: literal(builder, np.array(shape), "shape")}


def markers(outputs: Mapping[str, Array]) -> list[str]:
    return [name for name in outputs if name.startswith(_PREFIX)]


def restored(outputs: Mapping[str, Array]) -> dict[str, Array]:
    return {
        name.removeprefix(_PREFIX): np.empty(x.tolist()) if name.startswith(_PREFIX) else x
        for name, x in outputs.items()
    }
