"""A compositor that renders only what shows in the dirty regions.

Textual's own renders every widget in their bounding box, even those that lie behind another. A key
changes lines at the top and at the bottom of the screen, so that box is nearly all of it.
"""

from collections import defaultdict
from itertools import pairwise

from textual._compositor import ChopsUpdate, Compositor
from textual.geometry import Region
from textual.strip import Strip


class SparingCompositor(Compositor):
    """A line is cut wherever a widget begins or ends, and each piece is called a chop."""

    def render_partial_update(self) -> ChopsUpdate | None:
        dirty = [region.intersection(self.size.region) for region in self._dirty_regions]
        self._dirty_regions.clear()
        if not (spans := list(self._regions_to_spans(filter(None, dirty)))):
            return None
        cuts, unfilled = self.cuts, defaultdict[int, set[int]](set)
        for y, left, right in spans:
            unfilled[y] |= {x for x, end in pairwise(cuts[y]) if x < right and end > left}
        chops = [dict[int, Strip | None].fromkeys(line[:-1]) for line in cuts]
        for widget, (region, clip) in self.visible_widgets.items():  # From front to back.
            seen = region.intersection(clip)
            left, right = seen.column_span
            ys = [y for y in seen.line_range if any(left <= x < right for x in unfilled[y])]
            if not ys:
                continue
            crop = Region(left, ys[0], seen.width, ys[-1] + 1 - ys[0])
            strips = widget.render_lines(crop.translate(-region.offset))
            for y in ys:
                starts = [x for x in cuts[y] if left <= x <= right]
                pieces = strips[y - crop.y].divide([x - left for x in starts[1:]])
                own = dict(zip(starts, pieces, strict=False))
                chops[y] |= {x: own[x] for x in unfilled[y] & own.keys()}
                unfilled[y] -= own.keys()
        return ChopsUpdate(chops, spans, [line[1:] for line in cuts])
