"""A protobuf wire-format reader that skips weights, which protobuf's own parser would copy."""

import mmap
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from rlx_studio.errors import StudioError
from rlx_studio.files import reading
from rlx_studio.limits import NODES, TENSORS, Limit
from rlx_studio.models.readers.onnx.tensors import is_weight

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_NODE = onnx.GraphProto.NODE_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER


def read_model(path: Path) -> onnx.ModelProto:
    """Weights inside the file become external data that points back into it."""
    try:
        with (
            reading(path) as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return _without_weights(data, path)
    except (DecodeError, IndexError, ValueError):
        raise StudioError(f"{path} is truncated, or is not an ONNX file") from None


def _without_weights(data: mmap.mmap, path: Path) -> onnx.ModelProto:
    def merge(message: Any, span: slice, apart: int, limits: Mapping[int, Limit]) -> list[slice]:
        others, spans, counts = bytearray(), [], Counter[int]()
        for number, start, content, end in _fields(data, span):
            if number in limits:
                counts[number] += 1
                limits[number].check(counts[number], path)
            if number == apart:
                spans.append(slice(content, end))
            else:
                others += data[start:end]
        message.MergeFromString(memoryview(others))
        return spans

    model = onnx.ModelProto()
    for graph in merge(model, slice(0, len(data)), _GRAPH, {}):
        for span in merge(model.graph, graph, _INITIALIZER, {_NODE: NODES, _INITIALIZER: TENSORS}):
            tensor = model.graph.initializer.add()
            for raw in merge(tensor, span, _RAW_DATA, {}):
                if not is_weight(tensor):
                    tensor.raw_data = data[raw]
                    continue
                tensor.data_location = tensor.EXTERNAL
                place = {"location": path.name, "offset": raw.start, "length": raw.stop - raw.start}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model


def _fields(data: mmap.mmap, span: slice) -> Iterator[tuple[int, int, int, int]]:
    """Each field of a message: its number, and where it starts, its content starts, and it ends."""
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
        if end > span.stop or not tag >> 3:  # No field is number 0, as all are in a blank file.
            raise DecodeError
        yield tag >> 3, start, content, end
        start = end


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    if (value := data[start]) < 0x80:
        return value, start + 1
    value = 0
    for index in range(10):
        value |= (data[start + index] & 0x7F) << 7 * index
        if data[start + index] < 0x80:
            return value, start + index + 1
    raise DecodeError
