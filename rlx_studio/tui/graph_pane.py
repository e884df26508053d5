"""The model's graph at each stage, laid out in the background."""

from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual import on, work
from textual.containers import Vertical

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.ir.graph import join_scope
from rlx_studio.lab.session import Session
from rlx_studio.tui.graph_view import GraphView
from rlx_studio.tui.lanes import Lane
from rlx_studio.tui.loop import explain
from rlx_studio.tui.note import Note
from rlx_studio.tui.pane import Pane
from rlx_studio.tui.theme import STALE_OPACITY
from rlx_studio.views.boxes import Picture
from rlx_studio.views.drawing import draw
from rlx_studio.views.picture import STAGES, Stage, graph_picture, stage_picture


class GraphPane(Pane):
    def __init__(self, number: int, session: Session) -> None:
        self.view = GraphView()
        self.note = Note()
        body = Vertical(self.view, self.note)
        super().__init__(number, dict.fromkeys(("HIR", "MIR", "Fused"), body), id="graph")
        self._session = session
        self._compilation: Compilation | None = None
        self._lane = Lane("layout")

    @property
    def stage(self) -> Stage:
        return STAGES[self.tab]

    def show(self, compilation: Compilation) -> None:
        self._compilation = compilation
        if self.stage != "hir":
            self._redraw()

    def on_unmount(self) -> None:
        self._lane.close()

    @on(Pane.Switched)
    def _redraw(self) -> None:
        self.view.styles.opacity = STALE_OPACITY
        if self.stage == "hir":
            self._lay_out(lambda: graph_picture(self._session.hir))
        elif self._compilation:
            self._lay_out(partial(stage_picture, self._compilation, self.stage))
        else:
            self.workers.cancel_group(self, "layout")
            self.note.show(Text("not compiled yet", "dim"))

    @work(exclusive=True, group="layout")
    async def _lay_out(self, picture: Callable[[], Picture]) -> None:
        try:
            drawing = await self._lane.run(lambda: draw(picture()))
        except Exception as error:
            self.note.show(Text(explain(error), "red"))
        else:
            self.view.show(drawing)
            self.view.styles.opacity = 1

    @on(GraphView.Moved)
    def _describe(self) -> None:
        if box := self.view.cursor:
            place = (join_scope(box.scope, box.name), "bold")
            op = " ".join(filter(None, (box.op, box.attributes)))
            reads = ", ".join((*(edge.type for edge in box.inputs), *box.shared, *box.holds))
            facts = f"{reads} → {box.result}" if reads else box.result
            self.note.show(Text.assemble(place, "  ", op, "\n", (facts, "dim")))
