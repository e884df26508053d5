"""A drawing that scrolls, with a cursor on one of its boxes."""

from collections.abc import Iterator
from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from rlx_studio.tui.messages import Selected
from rlx_studio.tui.subject import Subject
from rlx_studio.views.annotation import Annotation
from rlx_studio.views.boxes import Box, Kind
from rlx_studio.views.canvas import Ink, Stroke
from rlx_studio.views.drawing import Drawing

_HEAVY = str.maketrans("╭╮╰╯─│┬", "┏┓┗┛━┃┯")
_DOUBLE = str.maketrans("╭╮╰╯─│┬", "╔╗╚╝═║╤")
_PAGE = 6
_HOT_SHARE = 0.15


class GraphView(ScrollView, can_focus=True):
    """The cursor's box has a heavy outline, and the selection's boxes a double one."""

    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "rank(-1)", show=False),
        Binding("down,j", "rank(1)", show=False),
        Binding("left,h", "sideways(-1)", show=False),
        Binding("right,l", "sideways(1)", show=False),
        Binding("pageup", f"rank(-{_PAGE})", show=False),
        Binding("pagedown", f"rank({_PAGE})", show=False),
        Binding("home", "end(0)", show=False),
        Binding("end", "end(-1)", show=False),
        Binding("left_square_bracket", "follow(-1)", show=False),
        Binding("right_square_bracket", "follow(1)", show=False),
    ]
    COMPONENT_CLASSES: ClassVar[set[str]] = {
        f"graph--{part}"
        for part in ("cursor", "linked", "mark", "hot", *(ink.name.lower() for ink in Ink))
    }

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.drawing: Drawing | None = None
        self.cursor: Box | None = None
        self.linked: set[int] = set()
        self.annotations: dict[int, Annotation] = {}
        self._regions: dict[int, Region] = {}
        self._ranks: list[list[Box]] = []
        self._selection: Subject | None = None

    def show(self, drawing: Drawing) -> None:
        """The cursor goes to the selection, or else to what it was on in the last drawing."""
        was_on = self.cursor and Subject.of_box(self.cursor)
        self.drawing = drawing
        self.virtual_size = Size(drawing.width, len(drawing.rows))
        self._regions = {box: Region(*rect) for box, rect in drawing.rects.items()}
        ranks: dict[int, list[Box]] = {}
        for box in sorted(drawing.picture.boxes, key=lambda b: self._regions[b.id].offset[::-1]):
            ranks.setdefault(self._regions[box.id].y, []).append(box)
        self._ranks = list(ranks.values())
        self._mark()
        start = min(self.boxes, key=lambda box: box.kind is not Kind.INPUT)
        self._place(self._closest(self._selection) or self._closest(was_on) or start)

    def link(self, selection: Subject) -> None:
        self._selection = selection
        self._mark()
        stays = self.has_focus or (
            self.cursor and Subject.of_box(self.cursor).closeness(selection) > 1
        )
        if not stays and (box := self._closest(selection)):
            self._place(box)

    def action_rank(self, by: int) -> None:
        if self.cursor:
            rank = min(max(self._rank_of(self.cursor) + by, 0), len(self._ranks) - 1)
            x = self._regions[self.cursor.id].center[0]
            self.select(
                min(self._ranks[rank], key=lambda b: abs(self._regions[b.id].center[0] - x))
            )

    def action_sideways(self, by: int) -> None:
        if self.cursor:
            rank = self._ranks[self._rank_of(self.cursor)]
            self.select(rank[min(max(rank.index(self.cursor) + by, 0), len(rank) - 1)])

    def action_follow(self, direction: int) -> None:
        """Along an edge, to the nearest box that reads this one, or that this one reads."""
        if here := self.cursor:
            joined = (lambda x: x.reads(here)) if direction > 0 else here.reads
            onward = filter(joined, self.boxes[::direction])
            self.select(next(onward, here))

    def action_end(self, rank: int) -> None:
        if self.cursor:
            self.select(self._ranks[rank][0])

    def on_click(self, event: events.Click) -> None:
        x, y = event.get_content_offset_capture(self) + self.scroll_offset
        for box in self.boxes:
            if self._regions[box.id].contains(x - self._indent, y):
                self.select(box)

    def on_resize(self) -> None:
        self._reveal_cursor()

    def render_line(self, y: int) -> Strip:
        x, top = self.scroll_offset
        rows = self.drawing.rows if self.drawing else []
        strokes = [Stroke(" " * self._indent, Ink.BLANK)]
        strokes += rows[top + y] if top + y < len(rows) else []
        strip = Strip(part for stroke in strokes for part in self._annotated(stroke))
        return strip.crop_extend(x, x + self.size.width, self.rich_style)

    @property
    def boxes(self) -> list[Box]:
        return [box for rank in self._ranks for box in rank]

    @property
    def _indent(self) -> int:
        return max(0, self.scrollable_content_region.width - self.virtual_size.width) // 2

    def _annotated(self, stroke: Stroke) -> Iterator[Segment]:
        """A box's lower edge has its mark on the left, and its share of the time on the right."""
        text, note = stroke.text, None if stroke.box is None else self.annotations.get(stroke.box)
        if not (note and stroke.ink is Ink.BORDER and text[0] + text[-1] == "╰╯"):
            yield self._segment(stroke)
            return
        share = "" if note.share is None else f"{note.share:.0%}"
        left, _, right = text[1:-1].partition("┬")
        mark = note.mark[: len(left)]
        share = share if len(share) <= len(right or left[len(mark) :]) else ""
        heat = "hot" if (note.share or 0) >= _HOT_SHARE else "fact"
        yield self._segment(stroke._replace(text=text[0]))
        yield Segment(mark, self.get_component_rich_style("graph--mark"))
        yield self._segment(stroke._replace(text=text[1 + len(mark) : -1 - len(share)]))
        yield Segment(share, self.get_component_rich_style(f"graph--{heat}"))
        yield self._segment(stroke._replace(text=text[-1]))

    def _segment(self, stroke: Stroke) -> Segment:
        text, part = stroke.text, stroke.ink.name.lower()
        under_cursor = self.has_focus and self.cursor and stroke.box == self.cursor.id
        if under_cursor and stroke.ink is Ink.BORDER:
            text, part = text.translate(_HEAVY), "cursor"
        elif under_cursor and stroke.ink in (Ink.WIRE, Ink.ARROW):
            part = "cursor"
        elif stroke.ink is Ink.BORDER and stroke.box in self.linked:
            text, part = text.translate(_DOUBLE), "linked"
        return Segment(text, self.get_component_rich_style(f"graph--{part}"))

    def _rank_of(self, box: Box) -> int:
        return next(index for index, rank in enumerate(self._ranks) if box in rank)

    def _closest(self, subject: Subject | None) -> Box | None:
        touching = (box for box in self.boxes if Subject.of_box(box).touches(subject))
        return max(touching, key=lambda box: Subject.of_box(box).closeness(subject), default=None)

    def _mark(self) -> None:
        self.linked = {box.id for box in self.boxes if Subject.of_box(box).touches(self._selection)}
        self.refresh()

    def select(self, box: Box) -> None:
        self._place(box)
        self.post_message(Selected(Subject.of_box(box)))

    def _place(self, box: Box) -> None:
        self.cursor = box
        self.refresh()
        self.call_after_refresh(self._reveal_cursor)
        self.post_message(self.Moved())

    def _reveal_cursor(self) -> None:
        if self.cursor:
            box, window = self._regions[self.cursor.id], self.scrollable_content_region
            above, beside = window.height // 6, max(0, window.width - box.width) // 2
            region = box.grow((above, beside, above, beside))
            self.scroll_to_region(region, animate=False, immediate=True)
