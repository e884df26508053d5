"""A grid of terminal cells, each of which knows what it is a part of."""

from collections import defaultdict
from enum import IntEnum, auto
from functools import lru_cache
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

from rich.cells import cell_len

_UP, _DOWN, _LEFT, _RIGHT = 1, 2, 4, 8
_JOINTS = " │││─╯╮┤─╰╭├─┴┬┼"
"""The glyph for each set of directions."""


class Ink(IntEnum):
    BLANK = auto()
    FRAME = auto()
    HEADING = auto()
    WIRE = auto()
    ARROW = auto()
    BORDER = auto()
    FILL = auto()
    NAME = auto()
    FACT = auto()
    CLASS = auto()


class Stroke(NamedTuple):
    text: str
    ink: Ink
    box: int | None = None
    """The box that it belongs to, or whose result it carries."""


@lru_cache(4096)
def _cells(char: str, ink: Ink, box: int | None) -> tuple[Stroke, ...]:
    """A wide character is followed by an empty cell, and a combining one takes none."""
    return (Stroke(char, ink, box), Stroke("", ink, box))[: cell_len(char)]


class Canvas:
    def __init__(self) -> None:
        self._rows: dict[int, dict[int, Stroke]] = defaultdict(dict)
        self._directions: dict[tuple[int, int, int], int] = defaultdict(int)

    def write(self, x: int, y: int, text: str, ink: Ink, box: int | None = None) -> None:
        row = self._rows[y]
        for char in text:
            for cell in _cells(char, ink, box):
                row[x] = cell
                x += 1

    def wire(self, box: int, *corners: tuple[int, int]) -> None:
        """A line through the corners. Wires of one box join; those of two cross unjoined."""
        for start, end in pairwise(corners):
            (left, top), (right, bottom) = sorted((start, end))
            for x in range(left, right):
                self._directions[x, top, box] |= _RIGHT
                self._directions[x + 1, top, box] |= _LEFT
            for y in range(top, bottom):
                self._directions[left, y, box] |= _DOWN
                self._directions[left, y + 1, box] |= _UP

    def strokes(self) -> list[list[Stroke]]:
        """Each row, left to right. Wires lie over frames and under boxes."""
        across_first = sorted(self._directions.items(), key=lambda cell: cell[1] != _LEFT | _RIGHT)
        for (x, y, box), directions in across_first:
            under = self._rows[y].get(x)
            if under is None or under.ink in (Ink.FRAME, Ink.WIRE):
                self._rows[y][x] = Stroke(_JOINTS[directions], Ink.WIRE, box)
        return [self._row(y) for y in range(max(self._rows, default=-1) + 1)]

    def _row(self, y: int) -> list[Stroke]:
        row, blank = self._rows[y], Stroke(" ", Ink.BLANK)
        cells = [row.get(x, blank) for x in range(max(row, default=-1) + 1)]
        return [
            Stroke("".join([cell.text for cell in run]), ink, box)
            for (ink, box), run in groupby(cells, attrgetter("ink", "box"))
        ]
