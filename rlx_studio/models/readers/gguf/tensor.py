"""A tensor in a GGUF file, read only when a device asks for it."""

import math
from dataclasses import dataclass, replace

import gguf
import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion
from rlx_studio.ir.types import Array, DType, Format
from rlx_studio.ir.weights import Weight
from rlx_studio.models.files.tensor_bytes import read_array

DEVICE_FORMATS = {GGMLQuantizationType[x.name]: x for x in Format if x.computed is DType.F32}


@dataclass(frozen=True)
class GgufTensor(Weight):
    kind: GGMLQuantizationType
    file: FileVersion
    offset: int
    seeks_rows = True

    @property
    def format(self) -> Format:
        return DEVICE_FORMATS.get(self.kind, Format.F32)

    def require_decodable(self) -> None:
        """The package keeps no public list of the types that it decodes, so try one block."""
        try:
            gguf.dequantize(np.zeros((1, GGML_QUANT_SIZES[self.kind][1]), np.uint8), self.kind)
        except NotImplementedError:
            raise StudioError(
                f"tensor {self.name!r} in {self.file.path} is {self.kind.name}, "
                "which the gguf package cannot decode"
            ) from None

    def load(self) -> Array:
        self.require_decodable()
        return gguf.dequantize(self._bytes(), self.kind)

    def encoded(self) -> Array:
        return self._bytes() if self.kind in DEVICE_FORMATS else super().encoded()

    def rows(self, start: int, count: int) -> Weight:
        span = super().rows(start, count)
        if len(self.shape) == 1:
            return span
        skipped = start * math.prod(self._byte_shape[1:])
        return replace(self, name=span.name, shape=span.shape, offset=self.offset + skipped)

    @property
    def _byte_shape(self) -> tuple[int, ...]:
        return gguf.quant_shape_to_byte_shape(self.shape, self.kind)

    def _bytes(self) -> Array:
        return read_array(self.file, self.offset, np.uint8, self._byte_shape)
