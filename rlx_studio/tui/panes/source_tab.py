"""The WGSL tab: the source of the selected kernel."""

from functools import lru_cache

from rich.syntax import Syntax
from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from rlx_studio.ir.backend import Source
from rlx_studio.sanitise import plain
from rlx_studio.views.tables.kernels import marked


class SourceTab(ScrollView, can_focus=True):
    """Highlights only the lines in sight: an unrolled shader is long."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def show(self, name: str, source: Source) -> None:
        grid = "×".join(map(str, source.grid))
        kind = "edited" if source.edited else source.template
        heading = [f"// {marked(name, source.edited)}", f"// {kind}, grid {grid}", ""]
        lines = [plain(text) for text in (*heading, *source.text.expandtabs(4).splitlines())]
        if lines != self.lines:
            self.lines = lines
            self.virtual_size = Size(max(map(len, lines)), len(lines))
            self.scroll_to(0, 0, animate=False)
            self.refresh()

    def render_line(self, y: int) -> Strip:
        x, top = self.scroll_offset
        text = _highlighted(self.lines[top + y]) if top + y < len(self.lines) else Text()
        ground = self.rich_style
        strip = Strip(text.render(self.app.console)).apply_style(ground)
        return strip.crop_extend(x, x + self.size.width, ground)


@lru_cache(maxsize=2048)
def _highlighted(code: str) -> Text:
    text = Syntax(code, "wgsl", theme="ansi_dark").highlight(code)
    text.rstrip()
    return text
