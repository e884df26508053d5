"""A compositor that renders only what shows in the dirty regions.

Textual's own renders every widget in their bounding box, even those that lie behind another. A key
changes lines at the top and at the bottom of the screen, so that box is nearly all of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rich.console import Console
from textual._compositor import Compositor, CompositorUpdate
from textual._context import visible_screen_stack
from textual.geometry import Offset, Region
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

Columns = int
"""A set of the screen's columns, with a bit for each."""


@dataclass
class Patch(CompositorUpdate):
    strips: dict[Offset, Strip]

    def render_segments(self, console: Console) -> str:
        return "".join(
            f"\x1b[{y + 1};{x + 1}H{strip.render(console)}" for (x, y), strip in self.strips.items()
        )


class SparingCompositor(Compositor):
    def render_update(
        self,
        full: bool = False,
        screen_stack: list[Screen[Any]] | None = None,
        simplify: bool = False,
    ) -> Any:
        """`full` is for a screenshot."""
        if full:
            return super().render_update(full, screen_stack, simplify)
        visible_screen_stack.set(screen_stack or [])
        return self._patch()

    def _patch(self) -> Patch | None:
        """A widget's line is painted whole, so that no wide character is cut in two."""
        dirty, covered = defaultdict[int, Columns](int), defaultdict[int, Columns](int)
        while self._dirty_regions:
            region = self._dirty_regions.pop().intersection(self.size.region)
            for y in region.line_range:
                dirty[y] |= _columns(region)
        strips = dict[Offset, Strip]()
        for widget, (region, clip) in self.visible_widgets.items():  # From front to back.
            seen, showing = region.intersection(clip), dict[int, Columns]()
            columns = _columns(seen)
            for y in dirty.keys() & seen.line_range:
                if (uncovered := columns & ~covered[y]) & dirty[y]:
                    showing[y] = uncovered
                covered[y] |= columns
            if showing:
                strips.update(_painted(widget, region, showing))
        return Patch(strips) if strips else None


def _painted(
    widget: Widget, region: Region, showing: dict[int, Columns]
) -> Iterator[tuple[Offset, Strip]]:
    runs = [(y, *run) for y, columns in showing.items() for run in _runs(columns)]
    left, right = min(start for _, start, _ in runs), max(end for _, _, end in runs)
    crop = Region.from_corners(left, min(showing), right, max(showing) + 1)
    lines = widget.render_lines(crop.translate(-region.offset))
    for y, start, end in runs:
        yield Offset(start, y), lines[y - crop.y].crop(start - left, end - left)


def _columns(region: Region) -> Columns:
    return (1 << region.right) - (1 << region.x)


@lru_cache(256)
def _runs(columns: Columns) -> list[tuple[int, int]]:
    return [run.span() for run in re.finditer("1+", f"{columns:b}"[::-1])]
