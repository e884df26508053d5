"""The model's graph at each stage, laid out in the background."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.ir.graph import join_scope
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.session import Session
from rlx_studio.tui.dialogs import Details
from rlx_studio.tui.graph_view import GraphView
from rlx_studio.tui.lanes import Lane
from rlx_studio.tui.loop import explain
from rlx_studio.tui.note import Note
from rlx_studio.tui.pane import Pane
from rlx_studio.tui.search import Search
from rlx_studio.tui.theme import STALE_OPACITY
from rlx_studio.views.annotation import annotate
from rlx_studio.views.boxes import Box, Kind, Picture
from rlx_studio.views.details import box_details
from rlx_studio.views.drawing import draw
from rlx_studio.views.narrowing import neighbourhood, with_closed
from rlx_studio.views.picture import STAGES, Stage, graph_picture, stage_picture
from rlx_studio.views.text import counted


class GraphPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "details", "details", key_display="enter"),
        Binding("space", "fold", "scope"),
        Binding("f", "isolate", "focus"),
        Binding("n", "next_match(1)", "next"),
        Binding("N", "next_match(-1)", show=False),
        Binding("escape", "widen", "clear"),
    ]

    def __init__(self, number: int, session: Session) -> None:
        self.view = GraphView()
        self.search = Search("name, op, class or shape", self.view)
        self.note = Note()
        body = Vertical(self.view, self.search, self.note)
        super().__init__(number, dict.fromkeys(("HIR", "MIR", "Fused"), body), id="graph")
        self._session = session
        self._compilation: Compilation | None = None
        self._previous: Compilation | None = None
        self._drawn: Compilation | None = None
        """The one whose launches the drawing counts, if it is of launches."""
        self._measurement: Measurement | None = None
        self._shut: frozenset[str] = frozenset()
        self._centre: Box | None = None
        self._lane = Lane("layout")

    @property
    def stage(self) -> Stage:
        return STAGES[self.tab]

    def show(self, compilation: Compilation, measurement: Measurement | None) -> None:
        self._measurement = measurement
        if compilation is not self._compilation:
            self._previous, self._compilation = self._compilation, compilation
            if self.stage != "hir":
                self.redraw()
        self._annotate()

    def on_unmount(self) -> None:
        self._lane.close()

    @on(Pane.Switched)
    def redraw(self) -> None:
        self._draw(self._shut, None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        ready = {
            "next_match": self.search.value,
            "widen": self.search.display or self._centre,
            "fold": self.view.cursor and self.view.cursor.scope,
        }
        return bool(ready.get(action, True))

    def action_details(self) -> None:
        if box := self.view.cursor:
            details = box_details(box, self._compilation)
            self.app.push_screen(Details(join_scope(box.scope, box.name), details))

    def action_fold(self) -> None:
        if box := self.view.cursor:
            self._draw(self._shut ^ {box.scope}, None)

    def action_isolate(self) -> None:
        self._draw(self._shut, None if self._centre else self.view.cursor)

    def action_widen(self) -> None:
        if self.search.display:
            self.search.end()
        else:
            self.redraw()

    def action_next_match(self, direction: int) -> None:
        boxes = self.view.boxes[::direction]
        after = boxes.index(self.view.cursor) + 1 if self.view.cursor else 0
        if matches := self._matching(boxes[after:] + boxes[:after]):
            self.view.select(matches[0])

    @on(Input.Changed)
    def _find(self) -> None:
        self.refresh_bindings()
        if matches := self._matching(self.view.boxes):
            self.view.select(matches[0])
        self._describe()

    def _matching(self, boxes: list[Box]) -> list[Box]:
        wanted = self.search.value.strip()
        return [box for box in boxes if wanted and box.mentions(wanted)]

    def _draw(self, closed: frozenset[str], centre: Box | None) -> None:
        self.view.styles.opacity = STALE_OPACITY
        if self.stage == "hir":
            self._lay_out(lambda: graph_picture(self._session.hir), closed, centre)
        elif self._compilation:
            self._lay_out(partial(stage_picture, self._compilation, self.stage), closed, centre)
        else:
            self.workers.cancel_group(self, "layout")
            self.note.show(Text("not compiled yet", "dim"))

    @work(exclusive=True, group="layout")
    async def _lay_out(
        self, whole: Callable[[], Picture], closed: frozenset[str], centre: Box | None
    ) -> None:
        def narrowed() -> Picture:
            picture = with_closed(whole(), closed)
            return neighbourhood(picture, centre) if centre else picture

        source = self._compilation if self.stage == "fusion" else None
        try:
            drawing = await self._lane.run(lambda: draw(narrowed()))
        except Exception as error:
            self.note.show(Text(explain(error), "red"))
            if closed:
                self.notify(explain(error), markup=False)
                self._draw(frozenset(), None)
        else:
            self._shut, self._centre = closed, centre
            self._drawn = source
            self.view.show(drawing)
            self._annotate()
            self.view.styles.opacity = 1

    def _annotate(self) -> None:
        drawing, current = self.view.drawing, self._compilation
        if drawing and current and self._drawn in (None, current):
            self.view.annotations = annotate(
                drawing.picture, current, self._measurement, self._previous
            )
            self.view.refresh()

    @on(GraphView.Moved)
    def _describe(self) -> None:
        self.refresh_bindings()
        found = counted(len(self._matching(self.view.boxes)), "match", "matches")
        states = [found] * bool(self.search.value) + ["neighbours only"] * bool(self._centre)
        self.border_subtitle = " · ".join(states)
        if box := self.view.cursor:
            place = box.scope if box.kind is Kind.SCOPE else join_scope(box.scope, box.name)
            op = " ".join(filter(None, (box.op, box.attributes)))
            reads = ", ".join((*(edge.type for edge in box.inputs), *box.shared, *box.holds))
            facts = f"{reads} → {box.result}" if reads else box.result
            self.note.show(Text.assemble((place, "bold"), "  ", op, "\n", (facts, "dim")))
