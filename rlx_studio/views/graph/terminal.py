"""A picture in box-drawing characters, read from top to bottom."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len

from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.regions import layer_of, stack_of
from rlx_studio.views.graph.boxes import Box, Picture
from rlx_studio.views.graph.canvas import Canvas, Ink, Stroke
from rlx_studio.views.graph.placement import Slot, place
from rlx_studio.views.graph.wires import Net, WireSpan, route
from rlx_studio.views.tables.decisions import class_title
from rlx_studio.views.text import wrapped_name

_WRAP = 34
_MARGIN = 2
"""Room for a layer's frame."""

Label = list[tuple[str, Ink]]


class Rect(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Drawing(NamedTuple):
    picture: Picture
    rows: list[list[Stroke]]
    width: int
    rects: dict[int, Rect]
    """Where each box is."""

    def __str__(self) -> str:
        return "\n".join("".join(stroke.text for stroke in row) for row in self.rows)


def draw(picture: Picture, brief: bool = False) -> Drawing:
    """If `brief`, a box has no line for its ops or its classes."""
    return _Draughtsman(picture, brief).draw()


def _label(box: Box, brief: bool) -> Label:
    def wrapped(text: str, ink: Ink) -> Label:
        return [(part, ink) for part in textwrap.wrap(text, _WRAP)]

    label = [(part, Ink.NAME) for part in wrapped_name(box.name, _WRAP)]
    work, classes = ("", ()) if brief else (box.work, box.classes)
    label += [row for fact in (work, *box.remarks) for row in wrapped(fact, Ink.FACT)]
    return label + wrapped(" ".join(map(class_title, classes)), Ink.CLASS)


def _width(box: Box, label: Label) -> int:
    """Room for its text, and for its wires even where others pass overhead."""
    ports = 2 * len({edge.source for edge in box.inputs}) + 2
    return max(ports, *(cell_len(text) for text, _ in label)) + 4


class _Draughtsman:
    """Works down the ranks: the frames that open, the boxes, then the wires to the next rank."""

    def __init__(self, picture: Picture, brief: bool) -> None:
        self.picture = picture
        self.labels = {box.id: _label(box, brief) for box in picture.boxes}
        self.widths = {box.id: _width(box, self.labels[box.id]) for box in picture.boxes}
        self.ranks, columns, links = place(picture, self.widths)
        self.spans = {slot: self._span(slot, _MARGIN + x) for slot, x in columns.items()}
        self.links: dict[int, list[tuple[Slot, Slot]]] = defaultdict(list)
        for above, below in links:
            self.links[below.rank].append((above, below))
        headings = (cell_len(self._heading(layer)) + 6 for layer in picture.runs)
        self.right = max([0, *headings, *(span.last + _MARGIN for span in self.spans.values())])
        self.canvas = Canvas()
        self.rects: dict[int, Rect] = {}

    def _heading(self, layer: int) -> str:
        return join_scope(stack_of(layer), self.picture.runs[layer].label)

    def draw(self) -> Drawing:
        rows: dict[int, list[Box]] = defaultdict(list)
        for box in self.picture.boxes:
            rows[self.ranks[box.id]].append(box)
        y = row_top = 0
        framed: int | None = None
        frame_top = 0
        crossing: list[int] = []
        width = self.right + 1
        for rank, boxes in sorted(rows.items()):
            nets = route([(self.spans[a], self.spans[b]) for a, b in self.links[rank]])
            layer = layer_of(boxes[0].scope)
            if layer != framed:
                if framed is not None:
                    width = max(width, self._frame(framed, frame_top, y, crossing))
                    y += 1
                framed, frame_top, crossing = layer, y, [net.start for net in nets]
                y += layer is not None
            tracks, y = y, y + max((net.track + 1 for net in nets), default=0)
            for box in boxes:
                self._box(box, self.spans[Slot(box.id, rank)].first, y)
            for net in nets:
                self._net(net, rank, row_top, tracks, y)
            row_top, y = y, y + max(self.rects[box.id].height for box in boxes)
        if framed is not None:
            width = max(width, self._frame(framed, frame_top, y, crossing))
        return Drawing(self.picture, self.canvas.strokes(), width, self.rects)

    def _span(self, slot: Slot, x: int) -> WireSpan:
        width = self.widths[slot.box] if self.ranks[slot.box] == slot.rank else 1
        return WireSpan(slot.box, x, x + width - 1)

    def _box(self, box: Box, x: int, y: int) -> None:
        label, inner = self.labels[box.id], self.widths[box.id] - 2
        self.rects[box.id] = Rect(x, y, inner + 2, len(label) + 2)
        sides = [f"│{' ' * inner}│"] * len(label)
        for row, outline in enumerate([f"╭{'─' * inner}╮", *sides, f"╰{'─' * inner}╯"], start=y):
            self.canvas.write(x, row, outline, Ink.BORDER, box.id)
        for row, (text, ink) in enumerate(label, start=y + 1):
            self.canvas.write(x + 1, row, " " * inner, Ink.FILL, box.id)
            self.canvas.write(x + 1 + (inner - cell_len(text)) // 2, row, text, ink, box.id)

    def _net(self, net: Net, rank: int, top: int, tracks: int, bottom: int) -> None:
        """`top` and `bottom` are the first rows of the rank before and of this one."""
        if self.ranks[net.box] == rank - 1:
            top += self.rects[net.box].height - 1
            self.canvas.write(net.start, top, "┬", Ink.BORDER, net.box)
        turn = tracks + max(net.track, 0)
        for end, box in net.ends:
            corners = (net.start, top), (net.start, turn), (end, turn), (end, bottom)
            self.canvas.wire(net.box, *corners)
            if box != net.box:
                self.canvas.write(end, bottom, "▼", Ink.ARROW, net.box)

    def _frame(self, layer: int, top: int, bottom: int, wires: Iterable[int]) -> int:
        """Draw a layer's frame, with its heading clear of the wires. Returns the width it took."""
        write, rule = self.canvas.write, "╌" * (self.right - 1)
        write(0, top, f"┌{rule}┐", Ink.FRAME)
        write(0, bottom, f"└{rule}┘", Ink.FRAME)
        for y in range(top + 1, bottom):
            write(0, y, "╎", Ink.FRAME)
            write(self.right, y, "╎", Ink.FRAME)
        heading, x = f" {self._heading(layer)} ", 1
        for wire in sorted(wires):
            if x <= wire < x + cell_len(heading):
                x = wire + 1
        write(x, top, heading, Ink.HEADING)
        return x + cell_len(heading)
