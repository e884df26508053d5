"""Shards: the bytes of the weights' buffers, in safetensors files that a browser can fetch."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from rlx_studio.bundle.manifest import Record
from rlx_studio.ir.types import Array
from rlx_studio.ir.weight_layout import WeightLayout

SHARD_BYTES = 24 << 20
"""With its header, a shard stays under the 25 MiB that some static hosts allow a file."""


def write_shards(folder: Path, weights: Mapping[WeightLayout, int]) -> Iterator[Record]:
    """Yields the manifest's entry for each shard once it is written."""
    (folder / "weights").mkdir()
    for number, tensors in enumerate(_filled(weights)):
        file = f"weights/{number:05}.safetensors"
        yield {"file": file, "bytes": (folder / file).write_bytes(save(tensors))}


def _filled(weights: Mapping[WeightLayout, int]) -> Iterator[dict[str, Array]]:
    """Each tensor is some whole words of one buffer, and is named BUFFER@OFFSET."""
    tensors, room = dict[str, Array](), SHARD_BYTES
    for layout, buffer in weights.items():
        for offset, chunk in layout.chunks():
            rest = np.pad(chunk, (0, -chunk.size % 4))  # The copy also lets go of the weight.
            while rest.size:
                tensors[f"{buffer}@{offset}"] = piece = rest[:room]
                rest, offset, room = rest[room:], offset + piece.size, room - piece.size
                if not room:
                    yield tensors
                    tensors, room = {}, SHARD_BYTES
    if tensors:
        yield tensors
