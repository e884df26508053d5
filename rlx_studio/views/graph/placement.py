"""Where a picture's boxes go on a grid of cells: in which rank, and at which column.

Ranks are chosen here, so that each layer fills a band of its own. An edge that skips ranks gets a
slot one cell wide in each, and Graphviz orders and spaces the slots.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import graphviz

from rlx_studio.ir.regions import layer_of
from rlx_studio.views.graph.boxes import Box, Picture
from rlx_studio.views.graph.layout import lay_out

_CELLS_PER_INCH = 6
_STRAIGHTNESS = ("4", "1", "12")
"""An edge's weight, by how many of its ends only pass through: long wires bend at their ends."""


class Slot(NamedTuple):
    """A box in its own rank, or its result on the way through a later one."""

    box: int
    rank: int

    def __str__(self) -> str:
        return f"n{self.box}_{self.rank}"


class Placement(NamedTuple):
    ranks: dict[int, int]
    columns: dict[Slot, int]
    """The first column of each slot."""
    links: list[tuple[Slot, Slot]]
    """Each joins a slot to one in the next rank."""


def place(picture: Picture, widths: Mapping[int, int]) -> Placement:
    ranks = _rank(picture)
    slots = {Slot(box, rank): widths[box] for box, rank in ranks.items()}
    links: dict[tuple[Slot, Slot], None] = {}
    for box in picture.boxes:
        for edge in box.inputs:
            above = Slot(edge.source, ranks[edge.source])
            for rank in range(above.rank + 1, ranks[box.id] + 1):
                below = Slot(box.id if rank == ranks[box.id] else edge.source, rank)
                slots.setdefault(below, 1)
                links[above, below] = None
                above = below
    return Placement(ranks, _columns(slots, list(links)), list(links))


def _rank(picture: Picture) -> dict[int, int]:
    bands = _bands(picture)
    ranks: dict[int, int] = {}
    for _, band in groupby(sorted(picture.boxes, key=lambda b: bands[b.id]), lambda b: bands[b.id]):
        boxes, top = list(band), max(ranks.values(), default=-1) + 1
        for box in boxes:
            ranks[box.id] = max([top, *(ranks[edge.source] + 1 for edge in box.inputs)])
        _sink_side_inputs(boxes, ranks)
    return ranks


def _bands(picture: Picture) -> dict[int, int]:
    """Odd numbers are layers, and even ones what lies before, between and after them."""
    bands: dict[int, int] = {}
    for box in picture.boxes:
        latest = max((bands[edge.source] for edge in box.inputs), default=0)
        layer = layer_of(box.scope)
        bands[box.id] = latest + latest % 2 if layer is None else max(latest, 2 * layer + 1)
    return bands


def _sink_side_inputs(band: list[Box], ranks: dict[int, int]) -> None:
    """Move down to their first reader the boxes that depend on nothing in the graph's trunk."""
    side: set[int] = set()
    for box in band:
        if all(edge.source in side for edge in box.inputs):
            side.add(box.id)
    readers: dict[int, list[int]] = defaultdict(list)
    for box in reversed(band):
        if box.id in side and readers[box.id]:
            ranks[box.id] = min(readers[box.id]) - 1
        for edge in box.inputs:
            readers[edge.source].append(ranks[box.id])


def _columns(slots: Mapping[Slot, int], links: list[tuple[Slot, Slot]]) -> dict[Slot, int]:
    rows: dict[int, list[Slot]] = defaultdict(list)
    for slot in slots:
        rows[slot.rank].append(slot)
    centres = _centres(slots, rows, links)
    columns: dict[Slot, int] = {}
    wires_above: dict[int, int] = {}
    for _, row in sorted(rows.items()):
        free = 0
        for slot in sorted(row, key=centres.__getitem__):
            x = max(free, round(centres[slot]) - slots[slot] // 2)
            # Directly under another's wire, the two would read as one.
            x += slots[slot] == 1 and wires_above.get(x, slot.box) != slot.box
            columns[slot], free = x, x + slots[slot] + 1
        wires_above = {columns[slot]: slot.box for slot in row if slots[slot] == 1}
    margin = min(columns.values(), default=0)
    return {slot: column - margin for slot, column in columns.items()}


def _centres(
    slots: Mapping[Slot, int], rows: Mapping[int, list[Slot]], links: list[tuple[Slot, Slot]]
) -> dict[Slot, float]:
    dot = graphviz.Digraph(graph_attr={"nodesep": f"{1 / _CELLS_PER_INCH:.4f}", "splines": "false"})
    dot.attr("node", shape="box", fixedsize="true", label="")
    for rank, row in sorted(rows.items()):
        # A chain of markers pins each row to its rank, even where the graph is in pieces.
        dot.edge(f"rank{rank}", f"rank{rank + 1}")
        with dot.subgraph(graph_attr={"rank": "same"}) as same:
            same.node(f"rank{rank}")
            for slot in row:
                same.node(str(slot), width=f"{slots[slot] / _CELLS_PER_INCH:.4f}")
    for above, below in links:
        passing = (slots[above] == 1) + (slots[below] == 1)
        dot.edge(str(above), str(below), weight=_STRAIGHTNESS[passing])
    for loose in sorted(slots.keys() - {above for above, _ in links}):
        for below in rows.get(loose.rank + 1, [])[:1]:
            dot.edge(str(loose), str(below))
    records = (line.split() for line in lay_out(dot.source, "plain").splitlines())
    inches = {words[1]: float(words[2]) for words in records if words[0] == "node"}
    return {slot: inches[str(slot)] * _CELLS_PER_INCH + 1 for slot in slots}
