"""A vertical scroll bar that is quick to paint."""

from functools import cache

from rich.segment import Segment
from textual.geometry import Region
from textual.scrollbar import ScrollBar
from textual.strip import Strip


class QuickScrollBar(ScrollBar):
    """Textual would style each line on its own, which is a fifth of the time of most frames."""

    def render_lines(self, crop: Region) -> list[Strip]:
        @cache
        def line(cell: Segment) -> Strip:
            strip = Strip([cell])
            for line_filter in self.get_line_filters():
                strip = strip.apply_filter(line_filter, self.background_colors[1])
            return strip

        options = self.app.console_options.update_dimensions(*self.size)
        cells = [x for x in self.app.console.render(self.render(), options) if x.text != "\n"]
        return [line(cell) for cell in cells[crop.y : crop.bottom]]
