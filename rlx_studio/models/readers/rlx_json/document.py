"""The parser of RLX graph files, which gives one `Document` for HIR, MIR or LIR."""

import json
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rlx_studio.errors import StudioError
from rlx_studio.ir.types import Dims

T = TypeVar("T")

_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer"}


class Symbol(IntEnum):
    """What a dynamic dimension stands for."""

    BATCH = 0
    SEQ = 1
    ROWS = 2
    PAST = 3


DeclaredDim = int | Symbol
SymbolValues = Mapping[Symbol, int]


class Entry(NamedTuple):
    """One node of the file."""

    id: int
    op: str
    attributes: dict[str, Any]
    """A payload with no name of its own, as in `{"Binary": "Add"}`, is under `kind`."""
    inputs: tuple[int, ...]
    dims: tuple[DeclaredDim, ...]
    dtype: str
    label: str

    @property
    def name(self) -> str:
        """Of an input or a param."""
        return str(self.attributes["name"])

    def shape(self, binding: SymbolValues) -> Dims:
        return tuple(binding[dim] if isinstance(dim, Symbol) else dim for dim in self.dims)


class Document(NamedTuple):
    path: Path
    name: str
    entries: tuple[Entry, ...]
    outputs: tuple[int, ...]
    fusable: bool

    def of(self, op: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.op == op]


def read_document(path: Path, parsed: object) -> Document:
    try:
        return _document(path, parsed)
    except ValueError as error:
        raise StudioError(f"{path} is not an RLX graph: {error}") from error


def variant(value: object) -> tuple[str, Any]:
    """A Rust enum's name and payload: a bare string, or an object with one key."""
    if isinstance(value, str):
        return value, None
    if isinstance(value, dict) and len(value) == 1:
        return next(iter(value.items()))
    raise ValueError(f"{json.dumps(value):.60} should be a name, or an object with one key")


def _document(path: Path, graph: Any) -> Document:
    if isinstance(graph, dict) and "mir" in graph:
        graph = _member(graph["mir"], "inner", dict)
    entries: list[Entry] = []
    for node in _member(graph, "nodes", list):
        try:
            entries.append(_entry(len(entries), node))
        except ValueError as error:
            raise ValueError(f"node {len(entries)}: {error}") from None
    outputs = _ids(graph, "outputs", len(entries))
    if not outputs:
        raise ValueError("it has no outputs")
    name, fusable = graph.get("name") or path.stem, graph.get("fusion_policy") == "Fusable"
    return Document(path, str(name), tuple(entries), outputs, fusable)


def _entry(index: int, node: Any) -> Entry:
    if _member(node, "id", int) != index:
        raise ValueError(f"its id is {node['id']}, but ids must count up from 0")
    op, payload = variant(node.get("op"))
    if op == "Mir":
        op, payload = variant(payload)
    if not isinstance(payload, dict):
        payload = {} if payload is None else {"kind": payload}
    if op in ("Input", "Param"):
        _member(payload, "name", str)
    shape, origin = _member(node, "shape", dict), node.get("origin")
    label = node.get("name") or (origin.get("label") if isinstance(origin, dict) else None)
    dims = tuple(map(_dim, _member(shape, "dims", list)))
    inputs, dtype = _ids(node, "inputs", index), _member(shape, "dtype", str)
    return Entry(index, op, payload, inputs, dims, dtype, str(label or ""))


def _dim(dim: object) -> DeclaredDim:
    """A symbol that upstream gives no meaning follows the sequence."""
    match variant(dim):
        case "Static", int(length) if length >= 0:
            return length
        case "Dynamic", int(symbol):
            return Symbol(symbol) if symbol in tuple(Symbol) else Symbol.SEQ
    raise ValueError(f"{json.dumps(dim):.60} is not a dimension")


def _ids(holder: Any, key: str, count: int) -> tuple[int, ...]:
    ids = tuple(_member(holder, key, list))
    for each in ids:
        if type(each) is not int or not 0 <= each < count:
            raise ValueError(f"{key!r} holds {json.dumps(each):.60}, which is no earlier node")
    return ids


def _member(holder: Any, key: str, kind: type[T]) -> T:
    value = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f"{key!r} must be {_JSON_NAMES[kind]}")
    return value
