"""A list whose rows take part in the selection."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import ClassVar, Literal, NamedTuple

from rich.segment import Segment
from rich.text import Text
from textual import events, on
from textual.binding import Binding, BindingType
from textual.cache import LRUCache
from textual.css.styles import RulesMap
from textual.message import Message
from textual.strip import Strip
from textual.style import Style
from textual.visual import RenderOptions, Visual
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from rlx_studio.tui.messages import Selected
from rlx_studio.tui.subject import Subject

Cells = Sequence[Text]

_ROWS_KEPT = 256


class Row(NamedTuple):
    key: Hashable
    """What keeps the cursor on it when the list is filled again. None makes it a heading."""
    cells: Cells | Callable[[], Cells]
    """A function is called only if the row comes into sight."""
    subject: Subject | None = None
    below: Text | None = None
    """A second line."""


class Column(NamedTuple):
    width: int = 0
    """0 takes what the others leave."""
    align: Literal["left", "right"] = "right"


STRETCH = Column(0, "left")


def aligned(columns: Sequence[Column], cells: Cells, width: int) -> Text:
    """One line, after a blank for the selection's mark. Cells beyond the columns are dropped."""
    pairs = list(zip(columns, cells, strict=False))
    rest = max(1, width - 1 - sum(column.width for column, _ in pairs))
    text = Text(" ", no_wrap=True, overflow="crop")
    for column, cell in pairs:
        fitted = cell.copy()
        fitted.truncate(column.width or rest, overflow="ellipsis")
        fitted.align(column.align, column.width or rest)
        text.append_text(fitted)
    return text


class _Prompt(Visual):
    """Knows its height without being drawn, so a long list costs only what is in sight."""

    def __init__(self, owner: "Rows", index: int) -> None:
        self._owner, self._index, self._row = owner, index, owner.rows[index]

    def get_optimal_width(self, rules: RulesMap, container_width: int) -> int:
        return container_width

    def get_height(self, rules: RulesMap, width: int) -> int:
        return _height(self._row)

    @property
    def cells(self) -> Cells:
        return self._row.cells() if callable(self._row.cells) else self._row.cells

    @property
    def looks(self) -> Hashable:
        """Equal for rows that are painted alike."""
        texts = (*self.cells, self._row.below or Text())
        return self._index, *((text.plain, text.style, *text.spans) for text in texts)

    def render_strips(
        self, width: int, height: int | None, style: Style, options: RenderOptions
    ) -> list[Strip]:
        lines = [aligned(self._owner.columns, self.cells, width)]
        if below := self._row.below:
            lines.append(aligned([Column(2), STRETCH], [Text(), below], width))
        console, ground = self._owner.app.console, style.rich_style
        return [Strip(Segment.apply_style(text.render(console), ground)) for text in lines]


def _height(row: Row) -> int:
    return 2 if row.below else 1


class Rows(OptionList):
    """Marks the rows that belong to the selection, and selects the row under its cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "cursor_down", show=False),
        Binding("k", "cursor_up", show=False),
    ]
    COMPONENT_CLASSES: ClassVar[set[str]] = {"rows--mark"}

    class Clicked(Message):
        """A single click, which has moved the cursor. A double one is as `enter`."""

        def __init__(self, x: int) -> None:
            super().__init__()
            self.x = x

    def __init__(self, *columns: Column, follows: bool = True) -> None:
        """If it `follows`, its cursor goes to what another pane selects."""
        super().__init__()
        self.columns = columns
        self.rows: Sequence[Row] = ()
        self.linked: set[int] = set()
        self._follows = follows
        self._painted = LRUCache[Hashable, list[Strip]](_ROWS_KEPT)
        self._row_at_line: dict[int, int] = {}
        self._rows_of_node: dict[int, list[int]] = {}
        self._selection: Subject | None = None

    @property
    def row(self) -> Row | None:
        return None if self.highlighted is None else self.rows[self.highlighted]

    def set_columns(self, columns: tuple[Column, ...]) -> None:
        if columns != self.columns:
            self.columns = columns
            self._clear_caches()

    def fill(self, rows: Sequence[Row]) -> None:
        keys, scroll = [row.key for row in rows], self.scroll_y
        cursor = keys.index(self.row.key) if self.row and self.row.key in keys else None
        self.rows = rows
        self._row_at_line = {y: i for i, y in enumerate(accumulate(map(_height, rows), initial=0))}
        self._rows_of_node.clear()
        for index, row in enumerate(rows):
            for node in row.subject.origin if row.subject else ():
                self._rows_of_node.setdefault(node, []).append(index)
        self.linked = self._linked_now()
        self.set_options(Option(_Prompt(self, i), disabled=x is None) for i, x in enumerate(keys))
        self.scroll_y = scroll
        if cursor is None:
            self._follow()
            if self.highlighted is None:
                self.action_first()
        else:
            self.highlighted = cursor

    def link(self, selection: Subject | None) -> None:
        self._selection = selection
        before, self.linked = self.linked, self._linked_now()
        if before != self.linked:
            self.refresh()
        if not self.has_focus:
            self._follow()

    def _linked_now(self) -> set[int]:
        if (selection := self._selection) is None:
            return set()
        near = {index for node in selection.origin for index in self._rows_of_node.get(node, ())}
        return {index for index in near if selection.touches(self.rows[index].subject)}

    def _follow(self) -> None:
        def closeness(index: int) -> int:
            subject = self.rows[index].subject
            return subject.closeness(self._selection) if subject else 0

        if self._follows and self.linked:
            self.highlighted = max(sorted(self.linked), key=closeness)

    def _get_option_render(self, option: Option, style: Style) -> list[Strip]:
        """An OptionList forgets its strips at every fill, though most rows look as they did."""
        assert isinstance(option.prompt, _Prompt)
        key = option.prompt.looks, style, self.scrollable_content_region.width, *self.columns
        if key not in self._painted:
            self._painted[key] = super()._get_option_render(option, style)
        return self._painted[key]

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        if self._row_at_line.get(self.scroll_offset.y + y) not in self.linked:
            return strip
        colour = self.get_component_rich_style("rows--mark", partial=True)
        mark = Strip([Segment("▸", colour)]).apply_style(next(iter(strip)).style or colour)
        return Strip.join([mark, strip.crop(1)])

    def on_click(self, event: events.Click) -> None:
        index = event.style.meta.get("option")
        if event.chain == 1 and index is not None and self.rows[index].key is not None:
            event.prevent_default()
            self.highlighted = index
            self.announce()
            self.post_message(self.Clicked(event.x))

    def on_show(self) -> None:
        self.scroll_to_highlight()

    @on(OptionList.OptionHighlighted)
    @on(OptionList.OptionSelected)
    def announce(self) -> None:
        if self.has_focus and self.row and self.row.subject:
            self.post_message(Selected(self.row.subject))
