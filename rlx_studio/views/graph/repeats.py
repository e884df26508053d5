"""Layers for a picture of a graph that names none, found from what repeats among its boxes.

Only the picture has them. The graph keeps its scopes, and so every site keeps its key.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import count

import numpy as np

from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.regions import in_layer
from rlx_studio.ir.types import Array
from rlx_studio.views.graph.boxes import Box, BoxKind

_DRAWN_WHOLE = 80
"""A picture of no more boxes than this is left as it is."""

_MIN_REPEATS, _MIN_SAVED, _MAX_PERIOD = 3, 16, 1024


def with_layers(boxes: Sequence[Box]) -> Sequence[Box]:
    if len(boxes) <= _DRAWN_WHOLE:
        return boxes
    inner = [box for box in boxes if box.kind not in (BoxKind.INPUT, BoxKind.OUTPUT)]
    numbers: dict[Hashable, int] = {}
    looks = ((x.scope, x.op, x.result, x.attributes, x.holds, x.members, x.classes) for x in inner)
    kinds = np.array([numbers.setdefault(look, len(numbers)) for look in looks])
    layers, scopes = count(), dict[int, str]()
    for run in _runs(kinds, 0):
        for start in _aligned(inner, run):
            layer = in_layer("", next(layers))
            scopes |= {x.id: join_scope(layer, x.scope) for x in inner[start : start + run.step]}
    return [box._replace(scope=scopes.get(box.id, box.scope)) for box in boxes]


def _runs(kinds: Array, offset: int) -> Iterator[range]:
    """Stretches that repeat, in order, each with its period as its step. The one that saves most
    boxes is found first, and then those on either side of it."""
    saved, start, period = 0, 0, 0
    for shift in range(1, min(len(kinds) // _MIN_REPEATS, _MAX_PERIOD) + 1):
        breaks = np.flatnonzero(np.r_[True, kinds[shift:] != kinds[:-shift], True])
        lengths = np.diff(breaks) - 1
        if (longest := int(lengths.max())) > saved and longest >= (_MIN_REPEATS - 1) * shift:
            saved, start, period = longest, int(breaks[lengths.argmax()]), shift
    if saved >= _MIN_SAVED:
        stop = start + saved + period
        yield from _runs(kinds[:start], offset)
        yield range(offset + start, offset + stop, period)
        yield from _runs(kinds[stop:], offset + stop)


def _aligned(boxes: Sequence[Box], run: range) -> range:
    """Where each layer starts: at the point of the period that the fewest values cross."""
    places = {box.id: place for place, box in enumerate(boxes[: run.stop]) if place >= run.start}

    def crossing(cut: int) -> int:
        read = (edge.source for box in boxes[cut : cut + run.step] for edge in box.inputs)
        return len({source for source in read if places.get(source, cut) < cut})

    first = min(
        range(run.start, run.start + run.step), key=lambda start: crossing(start + run.step)
    )
    return range(first, run.stop - run.step + 1, run.step)
