"""Making a picture small: equal layers are drawn once, and so are the parts of a split op."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby

from rlx_studio.compiler.layers.folded import FoldedForm
from rlx_studio.ir.regions import layer_of, stack_of, top_scope
from rlx_studio.views.graph.boxes import Box, Picture, Run, by_layer, structure
from rlx_studio.views.graph.first_layer import line_up_first_layer
from rlx_studio.views.graph.repeats import with_layers
from rlx_studio.views.layers import in_any_layer
from rlx_studio.views.text import distinct


def fold(boxes: Sequence[Box], merge_layers: bool, form: FoldedForm | None) -> Picture:
    """If the boxes are of a folded form, some of their layers already stand for several.

    Layers that do not run in the order of their numbers are drawn apart: folded, they would make
    a cycle.
    """
    boxes = _detach_shared(boxes if by_layer(boxes) else with_layers(boxes))
    stands_for = {x: form.copies(x).layers(x) if form else [x] for x in by_layer(boxes)}
    picture = _folded(
        line_up_first_layer(boxes) if merge_layers else boxes, stands_for, merge_layers
    )
    places = {box.id: place for place, box in enumerate(picture.boxes)}
    forwards = all(places[x.source] < places[box.id] for box in picture.boxes for x in box.inputs)
    return picture if forwards else _folded(boxes, stands_for, merge_layers=False)


def _folded(
    boxes: Sequence[Box], stands_for: Mapping[int, list[int]], merge_layers: bool
) -> Picture:
    layers = by_layer(box for box in boxes if box.only_in is None)
    every_layer = sorted(chain(*stands_for.values()))
    gaps = {layer: layer - place for place, layer in enumerate(every_layer)}

    runs: dict[int, Run] = {}
    drawn_as = {box.id: box.id for box in boxes}
    merged = {box.id: box for box in boxes}
    structures = {layer: structure(members) for layer, members in layers.items()}
    for run in _alike(structures, gaps) if merge_layers else ([layer] for layer in structures):
        runs[run[0]] = Run(tuple(sorted(x for layer in run for x in stands_for[layer])))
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


def gather_parts(launches: Sequence[Box]) -> Sequence[Box]:
    """One box for the like launches of an op, such as those over a weight that is cut up.

    Launches are alike only at one depth, so that no path leaves a box and comes back to it.
    """
    places: dict[int, tuple[int, object]] = {}
    alike: dict[tuple[int, object], list[Box]] = defaultdict(list)
    for box in launches:
        kind = (box.scope, box.name, box.members, box.classes, box.origin) if box.launches else box
        above = (places[edge.source] for edge in box.inputs)
        places[box.id] = max((depth + (x != kind) for depth, x in above), default=0), kind
        alike[places[box.id]].append(box)
    if len(alike) == len(launches):
        return launches

    def gathered(twins: list[Box]) -> Box:
        first = twins[0]
        edges = (x._replace(source=alike[places[x.source]][0].id) for y in twins for x in y.inputs)
        return first._replace(
            inputs=tuple(edge for edge in dict.fromkeys(edges) if edge.source != first.id),
            launches=tuple(index for twin in twins for index in twin.launches),
            copies=len(twins),
        )

    return [gathered(alike[place]) for place in sorted(alike, key=lambda place: place[0])]


def _alike(structures: Mapping[int, object], gaps: Mapping[int, int]) -> Iterator[list[int]]:
    """Equal layers in a row, joined by their like wherever a sequence of such rows repeats.

    `gaps` counts the numbers before each layer that no layer has. A row has none within it.
    """
    rows = [list(equal) for _, equal in groupby(structures, lambda x: (gaps[x], structures[x]))]
    kinds = [(len(row), structures[row[0]]) for row in rows]
    start = 0
    while start < len(rows):
        period, length = _repetition(kinds[start:])
        for first in range(start, start + period):
            yield [layer for row in rows[first : start + length : period] for layer in row]
        start += length


def _repetition(items: Sequence[object]) -> tuple[int, int]:
    """The period and the length of the longest start that is made of whole repeats."""
    best = 1, 1
    for period in range(2, len(items) // 2 + 1):
        length = period
        while items[length : length + period] == items[:period]:
            length += period
        if length > max(period, best[1]):
            best = period, length
    return best


def _merge(twins: Sequence[Box]) -> Box:
    name, *other_names = distinct(in_any_layer(twin.name) for twin in twins)
    origin = frozenset[int]().union(*(twin.origin for twin in twins))
    launches = tuple(sorted(chain(*(twin.launches for twin in twins))))
    first = twins[0]._replace(name=name, other_names=tuple(other_names))
    parts = frozenset(part for twin in twins for part in twin.parts)
    return first._replace(origin=origin, launches=launches, parts=parts)


def _detach_shared(boxes: Sequence[Box]) -> list[Box]:
    """Name in their readers the values that several layers read, such as a mask.

    Edges from those would run the length of the picture. One from an encoder to its decoder stays.
    """
    reading_layers: dict[int, set[int]] = defaultdict(set)
    encoded = {box.id for box in boxes if top_scope(box.scope) == "encoder"}
    for box in boxes:
        if (layer := layer_of(box.scope)) is not None:
            for edge in box.inputs:
                if not (edge.source in encoded and stack_of(layer) == "decoder"):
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
