"""Lining the first layer up with the second, where they differ only in how they start.

A layer's first norm may run with the embedding, with the end of the layer before, or alone, as the
switches say. If that drew the first layer apart, a toggle would change the picture's whole shape.
"""

from collections.abc import Sequence

from rlx_studio.ir.regions import in_layer
from rlx_studio.views.graph.boxes import Box, by_layer, structure


def line_up_first_layer(boxes: Sequence[Box]) -> Sequence[Box]:
    layers = list(by_layer(boxes).items())
    if len(layers) < 2:
        return boxes
    (number, first), (_, second) = layers[:2]
    common = min(len(first), len(second))
    if structure(first[-common:]) != structure(second[-common:]):
        return boxes
    extra = {box.id for box in first[:-common]}
    if second[:-common]:
        return _with_missing(boxes, number, first, second)
    return [box._replace(only_in=number) if box.id in extra else box for box in boxes]


def _with_missing(
    boxes: Sequence[Box], number: int, first: list[Box], second: list[Box]
) -> Sequence[Box]:
    """The added boxes read the box that does their work for the first layer."""
    missing, twins = second[: -len(first)], second[-len(first) :]
    ids = {box.id: id for id, box in enumerate(missing, max(box.id for box in boxes) + 1)}
    edges = {
        box.id: list(zip(box.inputs, twin.inputs, strict=True))
        for box, twin in zip(first, twins, strict=True)
    }
    takers = {ours.source for x in edges.values() for ours, theirs in x if theirs.source in ids}
    if len(takers) != 1:
        return boxes
    (taker,) = takers

    def added(box: Box) -> Box:
        return box._replace(
            id=ids[box.id],
            scope=in_layer(box.scope, number),
            inputs=tuple(x._replace(source=ids.get(x.source, taker)) for x in box.inputs),
            origin=frozenset(),
            launches=(),
            absent_from=number,
        )

    def rewired(box: Box) -> Box:
        inputs = (x._replace(source=ids.get(y.source, x.source)) for x, y in edges[box.id])
        return box._replace(inputs=tuple(inputs))

    start = boxes.index(first[0])
    rest = (rewired(box) if box.id in edges else box for box in boxes[start:])
    return [*boxes[:start], *map(added, missing), *rest]
