"""Weights on their way to a node, which shares no disk with the sender.

In a message, each weight that holds or reads values becomes a `SentWeight`, which names its chunks
by their SHA-256. A node keeps chunks under those names. What is derived from other weights, or
drawn from a seed, stays a recipe, so a toggle that quantises or transposes sends no values.
"""

import hashlib
import io
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from platformdirs import user_cache_path

from rlx_studio.errors import StudioError
from rlx_studio.files import reading, write_whole
from rlx_studio.flow.weights import Random
from rlx_studio.ir.types import Array, Dims, Format
from rlx_studio.ir.weights import Rows, Weight
from rlx_studio.runtime.host import Pickled

FOLDER_VARIABLE = "RLX_STUDIO_WEIGHTS"
CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class SentWeight(Weight):
    stored: Format
    dtype: np.dtype[Any]
    array_shape: Dims
    """Of what the chunks hold: the values, or the bytes of a format other than F32."""
    chunks: tuple[str, ...]

    @property
    def format(self) -> Format:
        return self.stored

    def load(self) -> Array:
        if self.stored is Format.F32:
            return self._array()
        from gguf import GGMLQuantizationType, dequantize

        return dequantize(self._array(), GGMLQuantizationType[self.stored.name])

    def encoded(self) -> Array:
        return super().encoded() if self.stored is Format.F32 else self._array()

    def _array(self) -> Array:
        data = bytearray()
        for digest in self.chunks:
            with reading(path := _folder() / digest) as stream:
                data += (chunk := stream.read())
            if _digest(chunk) != digest:
                path.unlink(missing_ok=True)
                raise StudioError(f"the node's copy of {self.name!r} was damaged; run this again")
        return np.frombuffer(data, self.dtype).reshape(self.array_shape)


class Message(NamedTuple):
    pickled: bytes
    chunks: dict[str, Weight]
    """The digests that it names, each with the weight to read it from."""


def pack(value: object) -> Message:
    """Reads a weight only the first time that it is met."""
    pickler = _Packer(stream := io.BytesIO())
    pickler.dump(value)
    return Message(stream.getvalue(), pickler.chunks)


def chunks_of(weight: Weight) -> Iterator[tuple[str, bytes]]:
    return _chunks(_contents(weight))


def lacking(digests: list[str]) -> set[str]:
    """On a node: those that it has yet to be sent."""
    folder = _folder()
    return {digest for digest in digests if not (folder / digest).exists()}


def keep(chunk: bytes) -> None:
    """On a node. The name comes from the bytes, so no sender can replace another's weight."""
    try:
        _folder().mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StudioError(f"cannot keep weights in {_folder()}: {error.strerror}") from error
    write_whole(_folder() / _digest(chunk), chunk)


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.chunks: dict[str, Weight] = {}

    def reducer_override(self, value: object) -> Any:
        if type(value) is Pickled:
            inner = _repacked(value)
            self.chunks |= inner.chunks
            return Pickled, (inner.pickled,)
        if not isinstance(value, Weight):
            return NotImplemented
        if isinstance(value, Rows):  # A subclass would read its rows from the file.
            return Rows, (value.name, value.shape, value.whole, value.start)
        if value not in _SENT:
            if isinstance(value, Random) or _is_derived(value):
                return NotImplemented
            array = _contents(value)
            digests = tuple(digest for digest, _ in _chunks(array))
            _SENT[value] = value.name, value.shape, value.format, array.dtype, array.shape, digests
        arguments = _SENT[value]
        self.chunks |= dict.fromkeys(arguments[-1], value)
        return SentWeight, arguments


_SENT = WeakKeyDictionary[Weight, tuple[str, Dims, Format, np.dtype[Any], Dims, tuple[str, ...]]]()


@lru_cache(4)
def _repacked(pickled: Pickled) -> Message:
    return pack(pickle.loads(pickled))


def _is_derived(weight: Weight) -> bool:
    members = (getattr(weight, x.name) for x in fields(weight))
    parts = (part for x in members for part in (x if isinstance(x, tuple) else (x,)))
    return any(isinstance(part, Weight) for part in parts)


def _contents(weight: Weight) -> Array:
    return np.asarray(weight.load() if weight.format is Format.F32 else weight.encoded())


def _chunks(array: Array) -> Iterator[tuple[str, bytes]]:
    data = np.ravel(array).view(np.uint8)
    for start in range(0, data.size, CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES].tobytes()
        yield _digest(chunk), chunk


def _digest(chunk: bytes) -> str:
    return hashlib.sha256(chunk).hexdigest()


def _folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("rlx-studio") / "weights")
