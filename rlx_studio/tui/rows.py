"""A list whose rows take part in the selection."""

from collections.abc import Hashable, Sequence
from typing import ClassVar, NamedTuple

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text
from textual import on
from textual.binding import Binding, BindingType
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from rlx_studio.tui.messages import Selected
from rlx_studio.tui.subject import Subject

_FILLS_REMEMBERED = 8


class Row(NamedTuple):
    key: Hashable
    """What keeps the cursor on it when the list is filled again. None makes it a heading."""
    cells: Sequence[Text | str]
    subject: Subject | None = None


def stretch(wrap: bool = False) -> Column:
    return Column(ratio=1, no_wrap=not wrap, overflow="fold" if wrap else "ellipsis")


def fixed(width: int) -> Column:
    return Column(width=width, justify="right", no_wrap=True)


def aligned(columns: Sequence[Column], cells: Sequence[RenderableType], mark: str = "") -> Table:
    grid = Table.grid(Column(width=1), *(column.copy() for column in columns), expand=True)
    grid.add_row(Text(mark, "bold yellow"), *cells)
    return grid


class _Remembered:
    """Renders once for each width: an OptionList renders every row again when one changes."""

    def __init__(self, renderable: RenderableType) -> None:
        self._renderable = renderable
        self._segments: dict[int, list[Segment]] = {}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> list[Segment]:
        if options.max_width not in self._segments:
            self._segments[options.max_width] = list(console.render(self._renderable, options))
        return self._segments[options.max_width]


class Rows(OptionList):
    """Marks the rows that belong to the selection, and selects the row under its cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "cursor_down", show=False),
        Binding("k", "cursor_up", show=False),
    ]

    def __init__(self, *columns: Column, follows: bool = True) -> None:
        """If it `follows`, its cursor goes to what another pane selects."""
        super().__init__()
        self.columns = columns
        self.rows: Sequence[Row] = ()
        self.linked: set[int] = set()
        self._follows = follows
        self._prompts: dict[str, _Remembered] = {}
        self._selection: Subject | None = None

    @property
    def row(self) -> Row | None:
        return None if self.highlighted is None else self.rows[self.highlighted]

    def fill(self, rows: Sequence[Row]) -> None:
        keys, scroll = [row.key for row in rows], self.scroll_y
        cursor = keys.index(self.row.key) if self.row and self.row.key in keys else None
        self.rows = rows
        if len(self._prompts) > _FILLS_REMEMBERED * len(rows):
            self._prompts.clear()
        self.linked = self._linked_now()
        self.set_options(Option(self._prompt(i), disabled=k is None) for i, k in enumerate(keys))
        self.scroll_y = scroll
        if cursor is None:
            self.action_first()
            self._follow()
        else:
            self.highlighted = cursor

    def link(self, selection: Subject | None) -> None:
        self._selection = selection
        before, self.linked = self.linked, self._linked_now()
        for index in before ^ self.linked:
            self.replace_option_prompt_at_index(index, self._prompt(index))
        self._follow()

    def _linked_now(self) -> set[int]:
        subjects = enumerate(row.subject for row in self.rows)
        return {i for i, subject in subjects if subject and subject.touches(self._selection)}

    def _follow(self) -> None:
        def closeness(index: int) -> int:
            subject = self.rows[index].subject
            return subject.closeness(self._selection) if subject else 0

        if self._follows and self.linked and not self.has_focus:
            self.highlighted = max(sorted(self.linked), key=closeness)

    def _prompt(self, index: int) -> RenderableType:
        mark = "▸" * (index in self.linked)
        cells = self.rows[index].cells
        looks = repr((mark, cells, [column.width for column in self.columns]))
        if looks not in self._prompts:
            self._prompts[looks] = _Remembered(aligned(self.columns, cells, mark))
        return self._prompts[looks]

    def on_show(self) -> None:
        self.scroll_to_highlight()

    @on(OptionList.OptionHighlighted)
    @on(OptionList.OptionSelected)
    def announce(self) -> None:
        if self.has_focus and self.row and self.row.subject:
            self.post_message(Selected(self.row.subject))
