"""A drawing that scrolls, with a cursor on one of its boxes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from typing import ClassVar, NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events, on
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip

from rlx_studio.tui.messages import Selected
from rlx_studio.tui.state.selection import Subject
from rlx_studio.tui.widgets.line_view import Lines
from rlx_studio.views.graph.annotation import Annotation
from rlx_studio.views.graph.boxes import Box, BoxKind
from rlx_studio.views.graph.browsing import Atlas
from rlx_studio.views.graph.canvas import Ink, Stroke
from rlx_studio.views.graph.terminal import Drawing

_HEAVY = str.maketrans("╭╮╰╯─│┬", "┏┓┗┛━┃┯")
_DOUBLE = str.maketrans("╭╮╰╯─│┬", "╔╗╚╝═║╤")
_PAGE = 6
_HOT_SHARE = 0.15
_HOTTEST_TINT = 0.3
_NOTHING = Annotation()
_INSIDE = Ink.FILL, Ink.NAME, Ink.FACT, Ink.CLASS


class _Piece(NamedTuple):
    text: str
    part: str
    heat: float = 0
    """As a fraction of the hottest box's."""


class _BoxState(NamedTuple):
    mark: str = ""
    new: bool = False
    share: float | None = None
    heat: float = 0
    under_cursor: bool = False
    linked: bool = False


class _Look(NamedTuple):
    scrolled_by: int
    strokes: tuple[Stroke, ...]
    states: tuple[tuple[int, _BoxState], ...]
    """Of the boxes that the strokes belong to."""


class GraphView(Lines[_Look]):
    """The cursor's box has a heavy outline, and the selection's boxes a double one."""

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
        for part in ("cursor", "linked", "mark", "new", "hot", *(ink.name.lower() for ink in Ink))
    }

    class Moved(Message):
        pass

    class Opened(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.atlas: Atlas | None = None
        self.drawing: Drawing | None = None
        """Of a window on the atlas. The cursor is outside it until the next is laid out."""
        self.cursor: Box | None = None
        self.linked: set[int] = set()
        self.marked: dict[int, Box] = {}
        """The boxes of this atlas that the user has picked for a join."""
        self.annotations: dict[int, Annotation] = {}
        self._regions: dict[int, Region] = {}
        self._ranks: list[list[Box]] = []
        self._hottest = 0.0
        self._selection: Subject | None = None

    def start_in(self, atlas: Atlas) -> Box:
        """Where the cursor belongs in another picture: on the selection, or where it is now, or
        on the launch that has taken over its ops."""
        was_on = self.cursor and Subject.of_box(self.cursor)
        first = next((box for box in atlas.boxes if box.kind is BoxKind.INPUT), atlas.boxes[0])
        wanted = self._selection, was_on, was_on and was_on._replace(kind="node")
        return next(filter(None, (_closest(atlas.boxes, x) for x in wanted)), first)

    def show(self, atlas: Atlas, drawing: Drawing) -> None:
        """In another window on the same atlas, the cursor keeps its place on the screen."""
        cursor = self.cursor if atlas is self.atlas and self.cursor else self.start_in(atlas)
        before = self._regions.get(cursor.id) if atlas is self.atlas else None
        self.marked = self.marked if atlas is self.atlas else {}
        self.atlas, self.drawing = atlas, drawing
        self.set_content_size(Size(drawing.width, len(drawing.rows)))
        self._regions = {box: Region(*rect) for box, rect in drawing.rects.items()}
        ranks: dict[int, list[Box]] = {}
        for box, region in sorted(self._regions.items(), key=lambda item: item[1].offset[::-1]):
            ranks.setdefault(region.y, []).append(atlas[box])
        self._ranks = list(ranks.values())
        if before and (after := self._regions.get(cursor.id)):
            y = self.scroll_offset.y + after.y - before.y
            self.scroll_to(y=y, animate=False, immediate=True, force=True)
        self._mark()
        self._place(cursor)
        self.call_after_refresh(self._reveal_cursor)

    def annotate(self, annotations: dict[int, Annotation]) -> None:
        if annotations != self.annotations:
            self.annotations = annotations
            self._hottest = max((note.share or 0 for note in annotations.values()), default=0)
            self.repaint_changes()

    def toggle_mark(self) -> None:
        if (box := self.cursor) and not self.marked.pop(box.id, None):
            self.marked[box.id] = box
        self.repaint_changes()

    def clear_marks(self) -> None:
        self.marked = {}
        self.repaint_changes()

    def link(self, selection: Subject) -> None:
        self._selection = selection
        self._mark()
        stays = self.has_focus or (
            self.cursor and Subject.of_box(self.cursor).closeness(selection) > 1
        )
        if self.atlas and not stays and (box := _closest(self.atlas.boxes, selection)):
            self._place(box)
        else:
            self.repaint_changes()

    def select(self, box: Box) -> None:
        self._selection = Subject.of_box(box)
        self._mark()
        self._place(box)
        self.post_message(Selected(self._selection))

    def action_rank(self, by: int) -> None:
        if here := self._cursor_region:
            rank = self._ranks[min(max(self._cursor_rank + by, 0), len(self._ranks) - 1)]
            x = here.center[0]
            self.select(min(rank, key=lambda box: abs(self._regions[box.id].center[0] - x)))

    def action_sideways(self, by: int) -> None:
        if self.cursor and self._cursor_region:
            rank = self._ranks[self._cursor_rank]
            self.select(rank[min(max(rank.index(self.cursor) + by, 0), len(rank) - 1)])

    def action_follow(self, direction: int) -> None:
        """Along an edge, to the nearest box that reads this one, or that this one reads."""
        if self.atlas and (here := self.cursor):
            joined = (lambda x: x.reads(here)) if direction > 0 else here.reads
            onward = filter(joined, chain(self.boxes[::direction], self.atlas.boxes[::direction]))
            self.select(next(onward, here))

    def action_end(self, place: int) -> None:
        if self.atlas:
            self.select(self.atlas.boxes[place])

    def on_click(self, event: events.Click) -> None:
        """A wire leads to the box that it comes from; from that box, it leads on."""
        x, y = event.get_content_offset_capture(self) + self.scroll_offset
        ends = accumulate(cell_len(stroke.text) for stroke in self._strokes(y))
        stroke = next((s for s, end in zip(self._strokes(y), ends, strict=True) if x < end), None)
        if not (self.atlas and stroke) or stroke.box is None:
            return
        box = self.atlas[stroke.box]
        if stroke.ink not in (Ink.WIRE, Ink.ARROW) and event.chain > 1:
            self.post_message(self.Opened())
        elif stroke.ink in (Ink.WIRE, Ink.ARROW) and box is self.cursor:
            below = (b for b in self.boxes if b.reads(box) and self._regions[b.id].y >= y)
            column = x - self._indent
            self.select(
                min(below, key=lambda b: abs(self._regions[b.id].center[0] - column), default=box)
            )
        else:
            self.select(box)

    @on(events.MouseScrollUp)
    @on(events.MouseScrollDown)
    def _scroll_past_the_window(self, event: events.MouseEvent) -> None:
        """The next window is laid out around the cursor, so that comes along."""
        down = isinstance(event, events.MouseScrollDown)
        at_the_edge = self.scroll_y == (self.max_scroll_y if down else 0)
        if at_the_edge and (atlas := self.atlas) and len(self._regions) < len(atlas.boxes):
            self._place(atlas[(max if down else min)(self._regions, key=atlas.places.__getitem__)])

    def on_resize(self) -> None:
        self._reveal_cursor()

    def look(self, y: int) -> _Look:
        strokes = self._strokes(y)
        boxes = {stroke.box for stroke in strokes if stroke.box is not None}
        return _Look(
            round(self.scroll_x), tuple(strokes), tuple((x, self._state(x)) for x in boxes)
        )

    def paint(self, look: _Look, width: int) -> Strip:
        states = defaultdict[int | None, _BoxState](_BoxState, look.states)
        pieces = (piece for x in look.strokes for piece in _pieces(x, states[x.box]))
        strip = Strip(Segment(piece.text, self._style(piece)) for piece in pieces)
        ground = self.style_of("graph--blank")
        return strip.crop_extend(look.scrolled_by, look.scrolled_by + width, ground)

    @property
    def boxes(self) -> list[Box]:
        """Those that are drawn, in reading order."""
        return [box for rank in self._ranks for box in rank]

    @property
    def _cursor_region(self) -> Region | None:
        return self._regions.get(self.cursor.id) if self.cursor else None

    @property
    def _cursor_rank(self) -> int:
        return next(index for index, rank in enumerate(self._ranks) if self.cursor in rank)

    @property
    def _indent(self) -> int:
        return max(0, self.width_in_sight - (self.drawing.width if self.drawing else 0)) // 2

    def _strokes(self, y: int) -> list[Stroke]:
        rows = self.drawing.rows if self.drawing else []
        return [Stroke(" " * self._indent, Ink.BLANK), *(rows[y] if 0 <= y < len(rows) else ())]

    def _state(self, box: int) -> _BoxState:
        note = self.annotations.get(box, _NOTHING)
        return _BoxState(
            "●" * (box in self.marked) + note.mark,
            note.new,
            note.share,
            note.share / self._hottest if note.share else 0,
            bool(self.cursor and box == self.cursor.id and self.has_focus),
            box in self.linked,
        )

    def _style(self, piece: _Piece) -> Style:
        style = self.style_of(f"graph--{piece.part}")
        if piece.heat:
            heat = self.get_component_styles("graph--hot").color
            tint = self.background_colors[1].blend(heat, _HOTTEST_TINT * piece.heat)
            style += Style(bgcolor=tint.rich_color)
        return style

    def _mark(self) -> None:
        self.linked = {x.id for x in _touching(self.boxes, self._selection)}

    def _place(self, box: Box) -> None:
        self.cursor = box
        self._reveal_cursor()
        self.repaint_changes()
        self.post_message(self.Moved())

    def _reveal_cursor(self) -> None:
        if box := self._cursor_region:
            window = self.scrollable_content_region
            above, beside = window.height // 6, max(0, window.width - box.width) // 2
            region = box.grow((above, beside, above, beside))
            self.scroll_to_region(region, animate=False, immediate=True)


def _pieces(stroke: Stroke, state: _BoxState) -> Iterator[_Piece]:
    """A box's lower edge has its mark on the left, and its share of the time on the right."""
    text = stroke.text
    if not (stroke.ink is Ink.BORDER and text[0] + text[-1] == "╰╯"):
        yield _piece(text, stroke.ink, state)
        return
    share = "" if state.share is None else f"{state.share:.0%}"
    left, _, right = text[1:-1].partition("┬")
    mark = state.mark[: len(left)]
    share = share if len(share) <= len(right or left[len(mark) :]) else ""
    yield _piece(text[0], Ink.BORDER, state)
    yield _Piece(mark, "mark")
    yield _piece(text[1 + len(mark) : -1 - len(share)], Ink.BORDER, state)
    yield _Piece(share, "hot" if (state.share or 0) >= _HOT_SHARE else "fact")
    yield _piece(text[-1], Ink.BORDER, state)


def _piece(text: str, ink: Ink, state: _BoxState) -> _Piece:
    if state.under_cursor and ink is Ink.BORDER:
        return _Piece(text.translate(_HEAVY), "cursor")
    if state.under_cursor and ink in (Ink.WIRE, Ink.ARROW):
        return _Piece(text, "cursor")
    if state.linked and ink is Ink.BORDER:
        return _Piece(text.translate(_DOUBLE), "linked")
    if state.new and ink is Ink.BORDER:
        return _Piece(text, "new")
    return _Piece(text, ink.name.lower(), state.heat if ink in _INSIDE else 0)


def _touching(boxes: Iterable[Box], subject: Subject | None) -> Iterator[Box]:
    near = (box for box in boxes if subject and not box.origin.isdisjoint(subject.origin))
    return (box for box in near if Subject.of_box(box).touches(subject))


def _closest(boxes: Iterable[Box], subject: Subject | None) -> Box | None:
    """Where a toggle has drawn a layer apart from its run, this is the run's box."""
    return max(
        _touching(boxes, subject),
        key=lambda box: (Subject.of_box(box).closeness(subject), len(box.launches)),
        default=None,
    )
