"""The GGUF header parser: a file's metadata and the list of its tensors.

The `gguf` package's reader makes NumPy views of every token, which takes seconds on a real
vocabulary, so the header is read here.
"""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType

from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion, reading
from rlx_studio.limits import LIST_ITEMS, TENSORS, TEXT_BYTES
from rlx_studio.models.files.config import Config
from rlx_studio.models.readers.gguf.tensor import GgufTensor

_NUMBERS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_LENGTH = struct.Struct("<Q")
_MAX_AXES = 4


class GgufHeader(NamedTuple):
    metadata: Config
    tensors: dict[str, GgufTensor]
    files: tuple[FileVersion, ...]

    @property
    def architecture(self) -> str:
        return "".join(self.metadata.names("general.architecture"))

    def tensor(self, name: str) -> GgufTensor:
        if name not in self.tensors:
            raise StudioError(f"{self.metadata.origin} has no tensor {name!r}")
        return self.tensors[name]


def read_header(file: Path) -> GgufHeader:
    """The header of a whole model. If the model is split, `file` may be any of its parts."""
    named = _read_part(file)
    count = named.metadata.values.get("split.count", 0)
    if count in (0, 1):
        return named
    if not (match := re.fullmatch(r"(.+)-\d{5}-of-(\d{5}\.gguf)", file.name)):
        raise named.metadata.refusal("split.count", "its name does not end in -00001-of-NNNNN.gguf")
    numbers = range(1, named.metadata.size("split.count") + 1)
    files = (file.with_name(f"{match[1]}-{number:05}-of-{match[2]}") for number in numbers)
    parts = [named if each == file else _read_part(each) for each in files]
    tensors = {name: x for part in parts for name, x in part.tensors.items()}
    return GgufHeader(parts[0].metadata, tensors, tuple(x for part in parts for x in part.files))


def _read_part(file: Path) -> GgufHeader:
    version = FileVersion.of(file)
    try:
        with reading(file) as stream:
            if stream.read(4) != b"GGUF":
                raise StudioError(f"{file} is not a GGUF file")
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Parser(file, version, data).header()
    except (struct.error, OverflowError):
        raise StudioError(f"{file} is truncated or corrupt: it ends within its header") from None


class _Parser:
    def __init__(self, file: Path, version: FileVersion, data: mmap.mmap) -> None:
        self._file, self._version = file, version
        self._data = data
        self._at = len(b"GGUF")
        self._items = 0

    def header(self) -> GgufHeader:
        version, tensor_count, key_count = self._unpack("IQQ")
        if version not in (2, 3):
            found = "big-endian" if version in (2 << 24, 3 << 24) else f"GGUF version {version}"
            raise StudioError(
                f"{self._file} is {found}, but Studio reads little-endian versions 2 and 3"
            )
        TENSORS.check(tensor_count + key_count, self._file)
        values: dict[str, Any] = {}
        for _ in range(key_count):
            key = self._new_name(values)
            values[key] = self._value(key)
        metadata = Config(values, str(self._file))

        entries: dict[str, tuple[tuple[int, ...], int, int]] = {}
        for _ in range(tensor_count):
            name = self._new_name(entries)
            (axes,) = self._unpack("I")
            if not 1 <= axes <= _MAX_AXES:
                raise self._corrupt(f"tensor {name!r} has {axes} axes")
            *lengths, code, offset = self._unpack(f"{axes}QIQ")
            entries[name] = tuple(reversed(lengths)), code, offset
        start = self._at + -self._at % metadata.size("general.alignment", 32)
        tensors = {
            name: self._tensor(name, shape, code, start + offset)
            for name, (shape, code, offset) in entries.items()
        }
        return GgufHeader(metadata, tensors, (self._version,))

    def _tensor(self, name: str, shape: tuple[int, ...], code: int, offset: int) -> GgufTensor:
        if code not in GGML_QUANT_SIZES:
            raise StudioError(f"{self._file}: tensor {name!r} has the unknown type number {code}")
        kind = GGMLQuantizationType(code)
        values, nbytes = GGML_QUANT_SIZES[kind]
        if shape[-1] % values or 0 in shape:
            raise self._corrupt(f"{kind.name} tensor {name!r} has shape {list(shape)}")
        end = offset + math.prod(shape) // values * nbytes
        if end > len(self._data):
            raise StudioError(
                f"{self._file} is truncated: it has {len(self._data)} bytes, "
                f"but tensor {name!r} ends at byte {end}"
            )
        return GgufTensor(name, shape, kind, self._version, offset)

    def _value(self, key: str) -> Any:
        (code,) = self._unpack("I")
        is_list = code == GGUFValueType.ARRAY
        code, count = self._unpack("IQ") if is_list else (code, 1)
        self._items += count
        LIST_ITEMS.check(self._items, self._file)
        if code == GGUFValueType.STRING:
            items = self._strings(count)
        elif code in _NUMBERS:
            items = list(self._unpack(f"{count}{_NUMBERS[code]}"))
        else:
            raise self._corrupt(f"{key!r} has value type {code}")
        return items if is_list else items[0]

    def _new_name(self, seen: dict[str, Any]) -> str:
        (name,) = self._strings(1)
        if not name.isprintable():
            raise self._corrupt(f"the name before byte {self._at} is not text")
        if name in seen:
            raise self._corrupt(f"it lists {name!r} twice")
        return name

    def _strings(self, count: int) -> list[str]:
        data, end, strings = self._data, self._at, []
        for _ in range(count):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(data, end)[0]
            if end > len(data):
                raise struct.error
            if end > TEXT_BYTES.most:
                raise TEXT_BYTES.refusal(self._file)
            strings.append(data[start:end].decode(errors="replace"))
        self._at = end
        return strings

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _corrupt(self, reason: str) -> StudioError:
        return StudioError(f"{self._file} is corrupt: {reason}")
