"""The layout of a weight's bytes in a device's buffer.

A block of 34 or 210 bytes would leave most blocks between words, so each field of a block goes
into a plane of its own: that field of every block, end to end. The buffer grows no larger.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlx_studio.ir.types import Array, BufferType, Format
from rlx_studio.ir.weights import Weight

CHUNK_BYTES = 8 << 20

BLOCK_FIELDS = {
    Format.F16: {"halves": 2},
    Format.BF16: {"halves": 2},
    Format.Q8_0: {"scale": 2, "quants": 32},
    Format.Q4_0: {"scale": 2, "quants": 16},
    Format.Q4_1: {"head": 4, "quants": 16},
    Format.Q5_0: {"scale": 2, "top_bits": 4, "quants": 16},
    Format.Q5_1: {"head": 4, "top_bits": 4, "quants": 16},
    Format.Q4_K: {"head": 16, "quants": 128},
    Format.Q5_K: {"head": 16, "top_bits": 32, "quants": 128},
    Format.Q6_K: {"quants": 128, "top_bits": 64, "group_scales": 16, "scale": 2},
}
"""The bytes of each field, in the order in which a block holds them."""


def padded(nbytes: int) -> int:
    """Kernels load whole vectors, so every buffer ends on one."""
    return nbytes + -nbytes % 16


def plane_offsets(held: BufferType) -> dict[str, int]:
    """The widest fields come first, so a field of whole words or quads starts on one."""
    offsets, end, blocks = {}, 0, held.size // held.format.block.values
    for field, nbytes in sorted(BLOCK_FIELDS[held.format].items(), key=lambda item: -item[1]):
        offsets[field], end = end, end + nbytes * blocks
    return offsets


class WeightLayout(NamedTuple):
    weight: Weight
    type: BufferType

    @property
    def nbytes(self) -> int:
        """The size of the buffer. Bytes that no chunk covers are zero."""
        return padded(self.type.nbytes)

    def chunks(self) -> Iterator[tuple[int, Array]]:
        """The bytes a little at a time, with their offsets, so that the weight is never converted
        whole. One that is already in this format is not decoded on the host."""
        written = Counter[int]()
        for part in self._parts():
            for start, plane, element in self._planes(part):
                rows = _rows_in_a_chunk(plane[:1].size * element.itemsize)
                for row in range(0, len(plane), rows):
                    chunk = np.ascontiguousarray(plane[row : row + rows], element)
                    yield start + written[start], chunk.ravel().view(np.uint8)
                    written[start] += chunk.nbytes

    def _parts(self) -> list[Weight]:
        """Spans of rows, so that a large matrix in a file is never read whole."""
        weight = self.weight
        if not weight.seeks_rows or len(weight.shape) < 2 or self.nbytes <= CHUNK_BYTES:
            return [weight]
        height = weight.shape[0]
        rows = _rows_in_a_chunk(self.type.nbytes // height)
        return [weight.rows(row, min(rows, height - row)) for row in range(0, height, rows)]

    def _planes(self, part: Weight) -> Iterator[tuple[int, Array, np.dtype[np.generic]]]:
        format = self.type.format
        if format is not part.format or format not in BLOCK_FIELDS:
            yield 0, np.atleast_1d(part.load()), format.numpy
            return
        fields, offsets = BLOCK_FIELDS[format], plane_offsets(self.type)
        blocks = part.encoded().reshape(-1, format.block.nbytes)
        columns = np.split(blocks, np.cumsum(list(fields.values()))[:-1], axis=1)
        for field, plane in zip(fields, columns, strict=True):
            yield offsets[field], plane, plane.dtype


def _rows_in_a_chunk(row_bytes: int) -> int:
    """An even number, because two rows always end on a word."""
    return 2 * max(1, CHUNK_BYTES // (2 * row_bytes))
