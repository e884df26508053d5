"""A vertical scroll bar that is quick to paint."""

from collections.abc import Sequence
from functools import cache, partial

from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter
from textual.geometry import Region, Size
from textual.reactive import Reactive
from textual.scrollbar import ScrollBar
from textual.strip import Strip


class QuickScrollBar(ScrollBar):
    """Textual would style each line on its own, which is a fifth of the time of most frames."""

    virtual_size = Reactive(Size())
    """Textual's would lay the screen out a second time whenever the bar's length changes."""

    def render_lines(self, crop: Region) -> list[Strip]:
        options = self.app.console_options.update_dimensions(*self.size)
        cells = [x for x in self.app.console.render(self.render(), options) if x.text != "\n"]
        line = cache(partial(_line, self.get_line_filters(), self.background_colors[1]))
        return [line(cell) for cell in cells[crop.y : crop.bottom]]


def _line(filters: Sequence[LineFilter], background: Color, cell: Segment) -> Strip:
    cells = [cell]
    for line_filter in filters:
        cells = line_filter.apply(cells, background)
    return Strip(cells)
