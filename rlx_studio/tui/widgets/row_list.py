"""The row list, whose rows take part in the selection."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import ClassVar, Literal, NamedTuple

from rich.text import Text
from textual import events, on
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip

from rlx_studio.tui.messages import Selected
from rlx_studio.tui.state.selection import Subject
from rlx_studio.tui.widgets.line_view import Lines

Cells = Sequence[Text]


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


@dataclass(frozen=True)
class _Content:
    columns: tuple[Column, ...]
    cells: Cells = field(compare=False)
    spelling: str
    """Stands for the cells, which have no hash."""

    @classmethod
    def of(cls, columns: tuple[Column, ...], cells: Cells) -> "_Content":
        return cls(columns, cells, repr([(x.plain, x.style, x.spans) for x in cells]))


class _Look(NamedTuple):
    content: _Content
    part: str = "plain"
    marked: bool = False


_BLANK = _Look(_Content.of((), ()))


class RowList(Lines[_Look]):
    """Marks the rows that belong to the selection, and selects the row under its cursor.

    Textual's own list rebuilds and repaints every row for any change, at twice the cost of a key.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)", show=False),
        Binding("down,j", "step(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "first", show=False),
        Binding("end", "last", show=False),
        Binding("enter", "choose", show=False),
    ]
    COMPONENT_CLASSES: ClassVar[set[str]] = {
        f"rows--{part}" for part in ("plain", "heading", "cursor", "active", "hover", "mark")
    }

    @dataclass
    class Moved(Message):
        """The cursor is on another row, or its row has been filled again."""

        rows: "RowList"

        @property
        def control(self) -> "RowList":
            return self.rows

    class Chosen(Message):
        """By `enter` or a double click."""

    class Operated(Message):
        """A click on the control in the row under the cursor."""

    def __init__(
        self,
        *columns: Column,
        follows: bool = True,
        has_control_at: Callable[[int], bool] = lambda x: False,
    ) -> None:
        """If it `follows`, its cursor goes to what another pane selects."""
        super().__init__()
        self.columns = columns
        self.rows: Sequence[Row] = ()
        self.highlighted: int | None = None
        self.linked: set[int] = set()
        self._follows, self._has_control_at = follows, has_control_at
        self._pointer_y: int | None = None
        self._tops = [0]
        """Each row's first line, and then the number of lines."""
        self._contents: dict[int, _Content] = {}
        self._selection: Subject | None = None

    @property
    def row(self) -> Row | None:
        return None if self.highlighted is None else self.rows[self.highlighted]

    def set_columns(self, columns: tuple[Column, ...]) -> None:
        if columns != self.columns:
            self.columns, self._contents = columns, {}
            self.repaint_changes()

    def fill(self, rows: Sequence[Row]) -> None:
        """The cursor keeps to its row, and a list that was scrolled away from it stays there."""
        was_on, top = self.row and self.row.key, self.scroll_offset.y
        away = not top <= self._tops[self.highlighted or 0] < top + self.size.height
        self.rows, self.highlighted, self._contents = rows, None, {}
        self._tops = list(accumulate((2 if row.below else 1 for row in rows), initial=0))
        self.set_content_size(Size(0, self._tops[-1]))
        self.linked = self._linked_now()
        same = (index for index, row in enumerate(rows) if row.key == was_on)
        self._go_to_first_of(chain(same, self._followed(), range(len(rows))))
        if away and self.row and self.row.key == was_on:
            self.scroll_to(y=top, animate=False, immediate=True)
        self.repaint_changes()

    def link(self, selection: Subject | None) -> None:
        self._selection = selection
        self.linked = self._linked_now()
        if not self.has_focus:
            self._go_to_first_of(self._followed())
        self.repaint_changes()

    def go_to(self, index: int) -> None:
        if index != self.highlighted:
            self.highlighted = index
            self._reveal_cursor()
            self.repaint_changes()
            self.post_message(self.Moved(self))

    @on(Moved)
    @on(Chosen)
    def announce(self) -> None:
        if self.has_focus and self.row and self.row.subject:
            self.post_message(Selected(self.row.subject))

    def action_step(self, by: int) -> None:
        """Round from one end to the other."""
        here, count = self.highlighted or 0, len(self.rows)
        self._go_to_first_of((here + by * steps) % count for steps in range(1, count + 1))

    def action_page(self, by: int) -> None:
        y = self._tops[self.highlighted or 0] + by * self.size.height
        there, indices = self._row_at(max(0, min(y, self._tops[-1] - 1))), range(len(self.rows))
        self._go_to_first_of(chain(indices[there::by], indices[there::-by]))

    def action_first(self) -> None:
        self._go_to_first_of(range(len(self.rows)))

    def action_last(self) -> None:
        self._go_to_first_of(reversed(range(len(self.rows))))

    def action_choose(self) -> None:
        if self.row:
            self.post_message(self.Chosen())

    def on_click(self, event: events.Click) -> None:
        index = self._row_at(self.scroll_offset.y + event.y)
        if index < len(self.rows) and self.rows[index].key is not None:
            self.go_to(index)
            self.announce()
            if self._has_control_at(event.x):
                self.post_message(self.Operated())
            elif event.chain > 1:
                self.post_message(self.Chosen())

    def on_mouse_move(self, event: events.MouseMove) -> None:
        self._pointer_y = event.y
        self.repaint_changes()

    def on_leave(self) -> None:
        self._pointer_y = None
        self.repaint_changes()

    def look(self, y: int) -> _Look:
        if (index := self._row_at(y)) >= len(self.rows):
            return _BLANK
        row, first = self.rows[index], y == self._tops[index]
        if y not in self._contents:
            self._contents[y] = (
                _Content.of(self.columns, row.cells() if callable(row.cells) else row.cells)
                if first
                else _Content.of((Column(2), STRETCH), (Text(), row.below or Text()))
            )
        pointer = self._pointer_y
        hovered = pointer is not None and index == self._row_at(self.scroll_offset.y + pointer)
        part = "heading" if row.key is None else "hover" if hovered else "plain"
        if index == self.highlighted:
            part = "active" if self.has_focus else "cursor"
        return _Look(self._contents[y], part, first and index in self.linked)

    def paint(self, look: _Look, width: int) -> Strip:
        ground = self.get_visual_style(f"rows--{look.part}").rich_style
        text = aligned(look.content.columns, look.content.cells, width)
        if look.marked:
            mark = self.get_component_rich_style("rows--mark", partial=True)
            text = Text.assemble(("▸", mark), text[1:])
        return self.strip_of(text, ground, width)

    def _row_at(self, y: int) -> int:
        return bisect_right(self._tops, y) - 1

    def _go_to_first_of(self, indices: Iterable[int]) -> None:
        """The cursor passes over headings."""
        if (index := next((x for x in indices if self.rows[x].key is not None), None)) is not None:
            self.go_to(index)

    @on(events.Show)
    @on(events.Resize)
    def _reveal_cursor(self) -> None:
        if self.highlighted is not None and self.is_mounted:
            top, bottom = self._tops[self.highlighted : self.highlighted + 2]
            lines = Region(0, top, 1, bottom - top)
            self.scroll_to_region(lines, force=True, animate=False, immediate=True)

    def _linked_now(self) -> set[int]:
        if (selection := self._selection) is None:
            return set()
        nodes, apart = selection.origin, selection.origin.isdisjoint
        return {
            index
            for index, (_, _, subject, _) in enumerate(self.rows)
            if subject and not (nodes and apart(subject.origin)) and selection.touches(subject)
        }

    def _followed(self) -> list[int]:
        """The linked row that is closest to the selection, if any."""

        def closeness(index: int) -> int:
            subject = self.rows[index].subject
            return subject.closeness(self._selection) if subject else 0

        return [max(sorted(self.linked), key=closeness)] if self._follows and self.linked else []
