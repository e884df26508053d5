"""Scopes and roles of an RLX graph's nodes, inferred from its labels and param names."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from rlx_studio.models.readers.rlx_json.document import Document, Entry
from rlx_studio.models.readers.scoped_name import ScopedName

_LAYER_LABEL = re.compile(r"layer\d+")
_PARAM = re.compile(
    r"(?P<layer>(?:.*?\.)??(?:layers?|\w*blocks?|blk|h)[._]?\d+\.)?"
    r"(?P<stem>.*?)(?:\.(?P<part>weight|bias))?",
    re.DOTALL,
)


class _Key(NamedTuple):
    """A param's name in parts: `model.layers.0.`, `self_attn.q_proj` and `weight`."""

    layer: str | None
    stem: str
    part: str | None


def scoped_names(document: Document) -> list[ScopedName]:
    keys = {entry.id: _key(entry.name) for entry in document.of("Param")}
    ops = [entry for entry in document.entries if entry.inputs]
    layers = _layers_by_params(ops, keys) or _layers_by_labels(ops)
    _adopt_leaves(document, layers)
    stems = {(key.layer, key.stem) for key in keys.values()}
    endings = Counter((layer, stem.rpartition(".")[2]) for layer, stem in stems)

    def role(entry: Entry) -> str:
        """Its label; or else its weight's name, cut short where that stays unique."""
        if entry.label and not _LAYER_LABEL.fullmatch(entry.label):
            return entry.label
        key = next((keys[x] for x in entry.inputs if x in keys and keys[x].part), None)
        if key is None or entry.op == "Concat":
            return ""
        ending = key.stem.rpartition(".")[2]
        name = ending if endings[key.layer, ending] == 1 else key.stem
        return f"{name}_bias" if key.part == "bias" else name

    return [
        ScopedName(f"layer{layers[entry.id]}" if entry.id in layers else "", role(entry))
        for entry in document.entries
    ]


def _key(name: str) -> _Key:
    match = _PARAM.fullmatch(name)
    assert match, "every group may be empty"
    return _Key(**match.groupdict())


def _layers_by_params(ops: list[Entry], keys: dict[int, _Key]) -> dict[int, int]:
    """A layer runs from the first op that reads one of its params to the op with its label, the
    next layer, or the first read of an outside param once its own have all been read."""
    owners = {op.id: [keys[x].layer for x in op.inputs if x in keys] for op in ops}
    last_read = {layer: op for op, layers in owners.items() for layer in layers if layer}
    numbers = {layer: number for number, layer in enumerate(last_read)}
    ends, layers, current = set(_label_ends(ops)), {}, None
    for op in ops:
        if owner := next(filter(None, owners[op.id]), None):
            current = owner
        elif current and owners[op.id] and op.id > last_read[current] and op.id not in ends:
            current = None
        if current:
            layers[op.id] = numbers[current]
        if op.id in ends:
            current = None
    return layers


def _layers_by_labels(ops: list[Entry]) -> dict[int, int]:
    """A label marks a layer's last op. The first layer is taken to be as long as the second."""
    index = {op.id: place for place, op in enumerate(ops)}
    stops = [index[end] + 1 for end in _label_ends(ops)]
    start = max(0, 2 * stops[0] - stops[1]) if len(stops) > 1 else 0
    spans = enumerate(pairwise([start, *stops]))
    return {op.id: number for number, (first, stop) in spans for op in ops[first:stop]}


def _label_ends(ops: list[Entry]) -> list[int]:
    """Lowering copies a block's label to each of its ops, so the last one counts."""
    return sorted({op.label: op.id for op in ops if _LAYER_LABEL.fullmatch(op.label)}.values())


def _adopt_leaves(document: Document, layers: dict[int, int]) -> None:
    """A param or a constant that only one layer reads belongs to it."""
    readers: dict[int, set[int | None]] = defaultdict(set)
    for entry in document.entries:
        for operand in entry.inputs:
            readers[operand].add(layers.get(entry.id))
    for entry in document.of("Param") + document.of("Constant"):
        match list(readers[entry.id]):
            case [int(layer)]:
                layers[entry.id] = layer
