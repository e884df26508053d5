"""The model's graph at each stage, laid out in the background."""

import asyncio
from contextlib import suppress
from functools import lru_cache, partial
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.binding import Binding, BindingType
from textual.widgets import Input

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError
from rlx_studio.ir.graph import Graph, join_scope
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.session import Session
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.regrouping import Regrouping
from rlx_studio.sanitise import plain
from rlx_studio.tui.dialogs.base import Choose
from rlx_studio.tui.messages import Edited
from rlx_studio.tui.panes.graph_view import GraphView
from rlx_studio.tui.panes.site_list import SitesDialog
from rlx_studio.tui.state.compile_loop import explain
from rlx_studio.tui.state.executor import SerialExecutor
from rlx_studio.tui.widgets.fading import GRACE_S, Fade
from rlx_studio.tui.widgets.frames import frame_painted, hold_the_frame
from rlx_studio.tui.widgets.note import Note
from rlx_studio.tui.widgets.pane import Pane
from rlx_studio.tui.widgets.search_bar import SearchBar
from rlx_studio.tui.widgets.stack import Stack
from rlx_studio.views.graph.annotation import annotate
from rlx_studio.views.graph.boxes import Box
from rlx_studio.views.graph.browsing import Atlas
from rlx_studio.views.graph.details import box_details, launches_of, sites_of
from rlx_studio.views.graph.narrowing import neighbourhood, with_closed
from rlx_studio.views.graph.picture import STAGES, GraphStage, graph_picture, stage_picture
from rlx_studio.views.graph.regrouping import cuts_in, join_of
from rlx_studio.views.graph.terminal import Drawing, draw
from rlx_studio.views.graph.weights import next_formats, sensitivity_shares
from rlx_studio.views.tables.decisions import class_title
from rlx_studio.views.text import counted, line

_ROOMY_HEIGHT = 30
"""On a screen with fewer lines, a box has only its name, and the note has the rest."""
_KEPT = 3
"""Pictures: the one that is shown, the one before it, and one that was prefetched."""


class GraphPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "details", "details", key_display="enter"),
        Binding("space", "fold", "scope"),
        Binding("f", "isolate", "focus"),
        Binding("x", "mark", "mark"),
        Binding("J", "join", "join"),
        Binding("C", "cut", "cut"),
        Binding("n", "next_match(1)", "next"),
        Binding("N", "next_match(-1)", show=False),
        Binding("minus", "step_format(1)", show=False),
        Binding("plus,equals_sign", "step_format(-1)", show=False),
        Binding("escape", "widen", "clear"),
    ]

    def __init__(self, number: int, session: Session) -> None:
        self.view = GraphView()
        self.search = SearchBar("name, op, class or shape", self.view)
        self.note = Note()
        body = Stack(self.view, self.search, self.note)
        super().__init__(number, dict.fromkeys(("HIR", "MIR", "Fused"), body), id="graph")
        self._session = session
        self._compilation: Compilation | None = None
        self._previous: Compilation | None = None
        self._comparable = False
        self._drawn: Compilation | None = None
        """The one whose launches the drawing counts, if it is of launches."""
        self._measurement: Measurement | None = None
        self._sensitivity: dict[str, float] | None = None
        self._shut: frozenset[str] = frozenset()
        self._centre: Box | None = None
        self._window = range(0)
        self._brief = False
        self._matches: list[int] = []
        self._fade = Fade(self.view)
        self._lane = SerialExecutor("layout")
        self._up_to_date = asyncio.Event()
        self._atlas, self._drawing = lru_cache(_KEPT)(_atlas), lru_cache(_KEPT)(_drawing)

    @property
    def stage(self) -> GraphStage:
        return STAGES[self.tab]

    def show(self, compilation: Compilation, measurement: Measurement | None) -> None:
        if compilation is self._compilation and measurement is self._measurement:
            return
        self._measurement = measurement
        if compilation is not self._compilation:
            self._previous = self._compilation if self._comparable else None
            self._compilation, self._comparable = compilation, True
            if self.stage != "hir":
                self.redraw()
        self._annotate()

    def tint_by(self, sensitivity: dict[str, float] | None) -> None:
        """In place of the shares of the time."""
        if sensitivity is not self._sensitivity:
            self._sensitivity = sensitivity
            self._annotate()
            self._describe()

    def start_afresh(self) -> None:
        """Nothing in the next compilation is marked as new."""
        self._comparable = False

    async def draw_ahead(self, compilation: Compilation) -> None:
        """Returns once it is drawn, unless that takes so long that the other panes should go on."""
        self.show(compilation, None)
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_S / 2):
                await self._up_to_date.wait()

    async def prefetch(self, compilation: Compilation) -> None:
        """Lay out a compilation that may be shown next."""
        if self.stage != "hir":
            await self._laid_out(compilation, self.stage, self._shut, None)

    def on_resize(self) -> None:
        if self.view.atlas and self._brief != (self.app.size.height < _ROOMY_HEIGHT):
            self.redraw()

    def on_unmount(self) -> None:
        self._lane.close()

    @on(Pane.Switched)
    def redraw(self) -> None:
        self._draw(self._shut, None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        ready = {
            "next_match": self.search.value,
            "widen": self.search.display or self._centre,
            "join": self.view.marked,
            "fold": self.view.cursor and self.view.cursor.scope,
        }
        return bool(ready.get(action, True))

    @on(GraphView.Opened)
    def action_details(self) -> None:
        if (box := self.view.cursor) and self.view.atlas:
            # A launch's box means nothing in any compilation but its own.
            compilation = self._drawn or self._compilation
            facts = box_details(box, self.view.atlas.picture, compilation)
            sites = sites_of(box, compilation) if compilation else []
            SitesDialog(join_scope(box.scope, box.name), facts, sites).open_for(self)

    def launch_at_the_cursor(self) -> tuple[Compilation, int] | None:
        compilation, box = self._drawn or self._compilation, self.view.cursor
        if compilation and box and (launches := launches_of(box, compilation)):
            return compilation, compilation.program.launches.index(launches[0])
        return None

    def action_mark(self) -> None:
        self.view.toggle_mark()
        self._describe()

    def action_join(self) -> None:
        compilation, cursor = self._drawn or self._compilation, self.view.cursor
        if compilation and cursor:
            try:
                self._ask_for(
                    join_of((self.view.marked | {cursor.id: cursor}).values(), compilation)
                )
            except StudioError as error:
                self.notify(str(error), markup=False)
            else:
                self.view.clear_marks()

    def action_cut(self) -> None:
        compilation, cursor = self._drawn or self._compilation, self.view.cursor
        if compilation and cursor:
            try:
                cuts = {cut: line(" ✂ ".join(cut.ops)) for cut in cuts_in(cursor, compilation)}
            except StudioError as error:
                self.notify(str(error), markup=False)
            else:
                self.app.push_screen(
                    Choose("Cut the launch at", cuts, next(iter(cuts))), self._ask_for
                )

    def _ask_for(self, request: Regrouping | None) -> None:
        if request:
            self.post_message(Edited(lambda profile: profile.with_experiment(request)))

    def action_fold(self) -> None:
        if box := self.view.cursor:
            self._draw(self._shut ^ {box.scope}, None)

    def action_step_format(self, by: int) -> None:
        if box := self.view.cursor:
            self.post_message(Edited(partial(self._stepped, box, by)))

    def _stepped(self, box: Box, by: int, profile: CompileProfile) -> CompileProfile:
        settings = next_formats(box, self._session.hir, by, profile)
        for setting in settings:
            profile = profile.with_setting(setting.key, setting.format)
        said = "\n".join(f"{plain(pattern)}: {format}" for pattern, format in settings)
        refusal = f"No {'smaller' if by > 0 else 'larger'} format fits a weight of this box."
        self.app.clear_notifications()
        self.notify(said or refusal, markup=False)
        return profile

    def action_isolate(self) -> None:
        self._draw(self._shut, None if self._centre else self.view.cursor)

    def action_widen(self) -> None:
        if self.search.display:
            self.search.end()
        else:
            self.redraw()

    def action_next_match(self, direction: int) -> None:
        atlas, cursor = self.view.atlas, self.view.cursor
        if atlas and cursor and self._matches:
            here = atlas.places[cursor.id]
            nearest = min(
                self._matches, key=lambda x: ((x - here) * direction - 1) % len(atlas.boxes)
            )
            self.view.select(atlas.boxes[nearest])

    @on(Input.Changed)
    def _find(self) -> None:
        self.refresh_bindings()
        self._match()
        if self.view.atlas and self._matches:
            self.view.select(self.view.atlas.boxes[self._matches[0]])
        self._describe()

    def _match(self) -> None:
        self._matches = self.view.atlas.matching(self.search.value) if self.view.atlas else []

    def _draw(self, closed: frozenset[str], centre: Box | None) -> None:
        self._fade.show(stale=True)
        self._up_to_date.clear()
        if source := self._session.hir if self.stage == "hir" else self._compilation:
            self._lay_out(source, closed, centre)
        else:
            self.workers.cancel_group(self, "layout")
            self.note.show(Text("not compiled yet", "dim"))

    async def _laid_out(
        self,
        source: Graph | Compilation,
        stage: GraphStage,
        closed: frozenset[str],
        centre: Box | None,
    ) -> tuple[Atlas, range, Drawing]:
        def job() -> tuple[Atlas, range, Drawing]:
            atlas = self._atlas(source, stage, closed, centre)
            window = atlas.around(self.view.start_in(atlas))
            return atlas, window, self._drawing(atlas, window, self._brief)

        return await self._lane.run(job)

    # Without a description, Textual would make one of the arguments' reprs: a whole compilation.
    @work(exclusive=True, group="layout", description="layout")
    async def _lay_out(
        self, source: Graph | Compilation, closed: frozenset[str], centre: Box | None
    ) -> None:
        launches = self._compilation if self.stage == "fusion" else None
        self._brief = self.app.size.height < _ROOMY_HEIGHT
        try:
            atlas, window, drawing = await self._laid_out(source, self.stage, closed, centre)
        except Exception as error:
            self.note.show(Text(explain(error), "red"))
            if closed:
                self.notify(explain(error), markup=False)
                self._draw(frozenset(), None)
        else:
            await frame_painted(self.screen)  # A key that came meanwhile is answered first.
            self.workers.cancel_group(self, "window")
            self._shut, self._centre, self._drawn, self._window = closed, centre, launches, window
            self.view.show(atlas, drawing)
            self._match()
            self._annotate()
            self._fade.show(stale=False)
            self._up_to_date.set()
            await hold_the_frame(self.screen)

    @on(GraphView.Moved)
    def _keep_up(self) -> None:
        atlas, cursor = self.view.atlas, self.view.cursor
        if atlas and cursor and atlas.is_near_the_edge(cursor, self._window):
            self._window = atlas.around(cursor)
            self._slide(atlas, self._window)
        self._describe()

    @work(exclusive=True, group="window")
    async def _slide(self, atlas: Atlas, window: range) -> None:
        try:
            drawing = await self._lane.run(partial(self._drawing, atlas, window, self._brief))
            self.view.show(atlas, drawing)
        except Exception as error:
            self.note.show(Text(explain(error), "red"))
        self._annotate()

    def _annotate(self) -> None:
        drawing, current = self.view.drawing, self._compilation
        if drawing and current and self._drawn in (None, current):
            picture = drawing.picture
            notes = annotate(picture, current, self._measurement, self._previous)
            if self._sensitivity:
                shares = sensitivity_shares(picture.boxes, current, self._sensitivity)
                notes = {box: note._replace(share=shares.get(box)) for box, note in notes.items()}
            self.view.annotate(notes)

    def _describe(self) -> None:
        self.refresh_bindings()
        atlas, box = self.view.atlas, self.view.cursor
        if not (atlas and box):
            return
        states = {
            counted(len(self._matches), "match", "matches"): self.search.value,
            "% of the estimated KL": self._sensitivity,
            f"{len(self.view.marked)} marked": self.view.marked,
            "neighbours only": self._centre,
            f"box {atlas.places[box.id] + 1:,} of {len(atlas.boxes):,}": len(atlas.boxes)
            > len(self._window),
        }
        self.say(" · ".join(state for state, holds in states.items() if holds))
        title = Text("  ").join(
            Text(text, style)
            for text, style in (
                (box.name, "bold"),
                (box.scope, "cyan"),
                (box.op, ""),
                (" ".join(map(class_title, box.classes)) if self._brief else "", "green"),
                (box.attributes, ""),
            )
            if text
        )
        reads = ", ".join((*(edge.type for edge in box.inputs), *box.shared))
        facts = " ← ".join(filter(None, (box.result, reads))), ", ".join(box.holds)
        self.note.show(Text.assemble(title, "\n", ("\n".join(facts), "dim")))


def _atlas(
    source: Graph | Compilation, stage: GraphStage, closed: frozenset[str], centre: Box | None
) -> Atlas:
    whole = graph_picture(source) if isinstance(source, Graph) else stage_picture(source, stage)
    picture = with_closed(whole, closed)
    return Atlas(neighbourhood(picture, centre) if centre else picture)


def _drawing(atlas: Atlas, window: range, brief: bool) -> Drawing:
    return draw(atlas.part(window), brief)
