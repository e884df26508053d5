"""The line view: a scrolling widget that paints only the lines that have changed."""

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Generic, TypeVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.cache import LRUCache
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from rlx_studio.tui.widgets.scroll_bar import QuickScrollBar

Look = TypeVar("Look", bound=Hashable)

_STRIP_CACHE_SIZE = 512


class Lines(ScrollView, Generic[Look], can_focus=True):
    """A line's look is all that its strip depends on, but for the widget's width and colours."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.width_in_sight = 0
        """As last painted, beside the scroll bar."""
        self._setting: Hashable = None
        self._on_screen: dict[int, Look] = {}
        """The lines that are not due to be painted anyway."""
        self._may_have_changed = False
        self._strips = LRUCache[tuple[Look, Hashable], Strip](_STRIP_CACHE_SIZE)
        self._part_styles = LRUCache[tuple[str, Hashable], Style](_STRIP_CACHE_SIZE)

    @abstractmethod
    def look(self, y: int) -> Look:
        """Of this line of the content, which may be past its end."""

    @abstractmethod
    def paint(self, look: Look, width: int) -> Strip: ...

    @cached_property
    def vertical_scrollbar(self) -> QuickScrollBar:
        bar = self._vertical_scrollbar = QuickScrollBar(name="vertical")
        bar.display = False
        self.app._start_widget(self, bar)
        return bar

    def set_content_size(self, size: Size) -> None:
        """Its scroll bars never come or go, so this spares the screen a layout and a repaint."""
        if not self.size:
            self.virtual_size = size
            return
        self.set_reactive(Lines.virtual_size, size)
        self.vertical_scrollbar.window_virtual_size = size.height
        self.scroll_x = min(self.scroll_x, self.max_scroll_x)
        self.scroll_y = min(self.scroll_y, self.max_scroll_y)

    def style_of(self, part: str) -> Style:
        """A component's style. Textual would work it out again after every refresh."""
        if (style := self._part_styles.get((part, self._setting))) is None:
            style = self._part_styles[part, self._setting] = self.get_component_rich_style(part)
        return style

    def strip_of(self, text: Text, ground: Style, width: int) -> Strip:
        segments = Segment.apply_style(text.render(self.app.console), ground)
        return Strip(segments).adjust_cell_length(width, ground)

    def watch_has_focus(self, _has_focus: bool) -> None:
        """No style depends on the focus, and Textual would work them all out again."""

    def repaint_changes(self) -> None:
        """The lines are compared once, after all the changes that a message makes."""
        self._may_have_changed = True
        self.check_idle()

    def on_idle(self) -> None:
        if not self._may_have_changed:
            return
        self._may_have_changed, top, width = False, self.scroll_offset.y, self.size.width
        changed = [y for y, look in self._on_screen.items() if look != self.look(top + y)]
        for y in changed:
            del self._on_screen[y]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        self.width_in_sight = self.scrollable_content_region.width
        self._setting = self.width_in_sight, self.app.theme, (ground := self.rich_style)
        if self.opacity < 1:
            return super().render_lines(crop)
        # It has no border or padding. Textual would copy each strip, and lose its escape codes.
        strips = [self.render_line(y) for y in crop.line_range]
        background = self.background_colors[1]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, background) for strip in strips]
        return [strip.crop_extend(*crop.column_span, ground) for strip in strips]

    def render_line(self, y: int) -> Strip:
        look = self._on_screen[y] = self.look(self.scroll_offset.y + y)
        if (strip := self._strips.get((look, self._setting))) is None:
            strip = self._strips[look, self._setting] = self.paint(look, self.width_in_sight)
        return strip
