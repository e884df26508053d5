"""Making a deep model's picture small: equal layers are drawn once."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from rlx_studio.views.boxes import Box, Picture, Run
from rlx_studio.views.layers import in_any_layer, layer_of
from rlx_studio.views.text import distinct


def fold(boxes: Sequence[Box]) -> Picture:
    boxes = _detach_shared(boxes)
    layers: dict[int, list[Box]] = defaultdict(list)
    for box in boxes:
        if (layer := layer_of(box.scope)) is not None:
            layers[layer].append(box)

    runs: dict[int, Run] = {}
    drawn_as = {box.id: box.id for box in boxes}
    merged = {box.id: box for box in boxes}
    numbered = enumerate(sorted(layers))
    for _, equal in groupby(numbered, lambda n: (n[1] - n[0], _structure(layers[n[1]]))):
        run = [layer for _, layer in equal]
        runs[run[0]] = Run(run[0], run[-1])
        for twins in zip(*(layers[layer] for layer in run), strict=True):
            drawn_as |= {twin.id: twins[0].id for twin in twins}
            merged[twins[0].id] = _merge(twins)

    kept = (
        box._replace(
            inputs=tuple(edge._replace(source=drawn_as[edge.source]) for edge in box.inputs),
        )
        for box in merged.values()
        if drawn_as[box.id] == box.id
    )
    return Picture(tuple(kept), runs)


def _merge(twins: Sequence[Box]) -> Box:
    name, *other_names = distinct(in_any_layer(twin.name) for twin in twins)
    origin = frozenset(node for twin in twins for node in twin.origin)
    return twins[0]._replace(name=name, other_names=tuple(other_names), origin=origin)


def _structure(layer: list[Box]) -> list[Box]:
    """A layer without what tells it from its twins: ids, names, and where it reads from."""
    places = {box.id: place for place, box in enumerate(layer)}
    return [
        box._replace(
            id=0,
            name="",
            scope=in_any_layer(box.scope),
            origin=frozenset(),
            inputs=tuple(edge._replace(source=places.get(edge.source, -1)) for edge in box.inputs),
        )
        for box in layer
    ]


def _detach_shared(boxes: Sequence[Box]) -> list[Box]:
    """Name in their readers the values that several layers read, such as a mask.

    Edges from those would run the length of the picture.
    """
    reading_layers: dict[int, set[int]] = defaultdict(set)
    for box in boxes:
        if (layer := layer_of(box.scope)) is not None:
            for edge in box.inputs:
                reading_layers[edge.source].add(layer)
    shared = {
        box.id: box.name
        for box in boxes
        if layer_of(box.scope) is None and len(reading_layers[box.id]) > 1
    }

    def detach(box: Box) -> Box:
        if layer_of(box.scope) is None:
            return box._replace(feeds_layers=box.id in shared)
        return box._replace(
            inputs=tuple(edge for edge in box.inputs if edge.source not in shared),
            shared=distinct(shared[edge.source] for edge in box.inputs if edge.source in shared),
        )

    return [detach(box) for box in boxes]
