"""A compositor that renders only what shows in the dirty regions.

Textual's own renders every widget in their bounding box, even those that lie behind another. A key
changes lines at the top and at the bottom of the screen, so that box is nearly all of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar, cast

from rich.console import Console, RenderableType
from textual._compositor import Compositor, CompositorUpdate
from textual._context import visible_screen_stack
from textual.geometry import Offset, Region
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

_T = TypeVar("_T")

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
        patch = self.patch(self.size.region)
        self._dirty_regions.clear()
        return patch

    def patch(self, within: Region) -> Patch | None:
        """A widget's line is painted whole, so that no wide character is cut in two."""
        dirty, covered = defaultdict[int, Columns](int), defaultdict[int, Columns](int)
        regions = [x.intersection(within) for x in self._dirty_regions]
        self._dirty_regions -= set(regions)
        for region in regions:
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


class SparingScreen(Screen[_T]):
    """After a key it paints the focused widget first, since a result may share the frame."""

    _compositor: SparingCompositor
    _key_waits = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._compositor = SparingCompositor()

    def on_key(self) -> None:
        self._key_waits = True

    def _compositor_refresh(self) -> None:
        if self._key_waits and self.focused and self is self.app.screen:
            patch = self._compositor.patch(self.focused.region)
            self.app._display(self, cast(RenderableType, patch))
        self._key_waits = False
        super()._compositor_refresh()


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
