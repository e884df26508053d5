"""One open model: its panes, whose edits go to the loop and whose contents come from it."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.reactive import Reactive
from textual.screen import Screen
from textual.widget import Widget

from rlx_studio.lab.session import Session, WorkloadRequest
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.registry import FusionClass
from rlx_studio.sanitise import plain
from rlx_studio.tui.dialogs.base import Confirm, Details, SaveAs
from rlx_studio.tui.dialogs.forms import step_form, tune_form
from rlx_studio.tui.dialogs.history import history_dialog
from rlx_studio.tui.dialogs.saving import graph_dialog, profile_dialog, report_dialog
from rlx_studio.tui.keys import COMMANDS
from rlx_studio.tui.messages import Edited, Flipped, Remedied, Selected
from rlx_studio.tui.panes.banner import Banner
from rlx_studio.tui.panes.classes_tab import ClassesTab
from rlx_studio.tui.panes.dumps_pane import DumpsPane
from rlx_studio.tui.panes.graph_pane import GraphPane
from rlx_studio.tui.panes.header import Header
from rlx_studio.tui.panes.kernels_tab import KernelsTab
from rlx_studio.tui.panes.pane_grid import PaneGrid
from rlx_studio.tui.panes.profile_tab import ProfileTab
from rlx_studio.tui.state.controller import Compiled, Controller
from rlx_studio.tui.state.file_watch import Watch
from rlx_studio.tui.state.studies import Studies
from rlx_studio.tui.state.toggles import Flip, remedied
from rlx_studio.tui.widgets.fading import Fade
from rlx_studio.tui.widgets.key_bar import KeyBar
from rlx_studio.tui.widgets.pane import Pane
from rlx_studio.tui.widgets.row_list import RowList
from rlx_studio.views.graph.picture import STAGES
from rlx_studio.views.tables.decisions import class_title

_WATCH_EVERY_S = 0.25


class Workbench(Screen[None]):
    AUTO_FOCUS = "RowList"
    BINDINGS: ClassVar[list[BindingType]] = [
        *COMMANDS,
        *(
            Binding(str(number), f"visit({number})", show=False, priority=True)
            for number in range(1, 5)
        ),
    ]

    focused: Reactive[Widget | None] = Reactive(None, repaint=False)
    """As in any screen, except that a change does not paint all of it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.edits = session.history
        self.graph = GraphPane(2, session)
        self.loop = Controller(session, self._show, self.graph.draw_ahead)
        self.studies = Studies(self.loop, self._show)
        self._shown: Compiled | None = None

        self.header, self.banner = Header(), Banner()
        self.switches = ClassesTab(self.edits.profile, session.workload.phase)
        self.fields = ProfileTab(self.edits.current)
        self.kernels = KernelsTab()
        self.dumps = DumpsPane(4, session.model)
        self.panes = (
            Pane(1, {"Classes": self.switches, "Profile": self.fields}, id="settings"),
            self.graph,
            Pane(3, {"Kernels": self.kernels}, id="kernels"),
            self.dumps,
        )
        self.body = PaneGrid(self.panes)
        self._dumps_fade = Fade(self.dumps)

    def compose(self) -> ComposeResult:
        yield from (self.header, self.banner, self.body, KeyBar())

    def on_mount(self) -> None:
        self.set_interval(_WATCH_EVERY_S, Watch(self.session, self._reload).look)
        for message in self.edits.profile.ignored:
            self.notify(plain(message), severity="warning", timeout=15, markup=False)
        self.action_rerun()

    def on_unmount(self) -> None:
        self.studies.forget()
        self.loop.close()

    def feature(self, entry: FusionClass) -> None:
        """Start with the cursor on this class, beside the launches."""
        self.graph.switch_to(STAGES.index("fusion"))
        self.switches.go_to(entry)

    def action_rerun(self) -> None:
        self._run(self.edits.profile, self.edits.baseline)

    @work(exclusive=True, group="loop")
    async def _run(self, profile: CompileProfile, baseline: CompileProfile | None) -> None:
        await self.loop.run(profile, baseline)

    @work(exclusive=True, group="reload")
    async def _reload(self, step: WorkloadRequest | None = None) -> None:
        """The model's own profile is followed until the user departs from it."""
        session = self.session
        followed = self.edits.profile == session.model.profile(session.workload)
        if await self.loop.reload(step):
            own = session.model.profile(session.workload)
            if followed and own != self.edits.profile:
                self.edits.change(own, session.model.preset(session.workload))
            self.switches.phase = session.workload.phase
            self.edits.forget_times()
            self.studies.forget()
            if step:  # What differs from the last step is not the result of an edit.
                self.edits.previous = None
                self.graph.start_afresh()
            self.graph.redraw()
            self.action_rerun()

    def _show(self) -> None:
        loop, studies, compiled = self.loop, self.studies, self.loop.compiled
        self.header.show(loop, self.edits)
        self.banner.show(loop, self.edits, studies)
        self.switches.show(self.edits.profile, compiled and compiled.compilation)
        self.switches.show_gains(studies.ablation, stale=studies.ablated != self.edits.profile)
        self.panes[0].set_class(studies.ablation is not None, "with-gains")
        self.fields.show(self.edits.current)
        self._dumps_fade.show(loop.compiled_is_stale)
        self.refresh_bindings()
        if compiled is None:
            return
        self.kernels.show(compiled, loop.fresh_measurement, loop.analysis)
        self.graph.show(compiled.compilation, loop.fresh_measurement)
        if loop.fresh_measurement:
            self.edits.record(compiled.compilation.profile, loop.fresh_measurement)
        if compiled is not self._shown:
            self._shown = compiled
            self.dumps.show(compiled.compilation)

    @on(RowList.Moved, "#kernels RowList")
    def _show_source(self) -> None:
        if self._shown and (index := self.kernels.list.highlighted) is not None:
            first = self.kernels.kernels[index].launches[0]
            launch = self._shown.compilation.program.launches[first]
            self.dumps.source.show(launch.name, self._shown.sources[first])

    @on(Selected)
    def _link(self, event: Selected) -> None:
        self.graph.view.link(event.subject)
        for tab in (self.switches, self.kernels, self.dumps.fusion, self.dumps.memory):
            tab.list.link(event.subject)

    @on(Edited)
    def _edit(self, event: Edited) -> None:
        if (edited := event.edit(self.edits.profile)) != self.edits.profile or event.preset:
            self.edits.change(edited, event.preset)
            self.action_rerun()

    @on(Flipped)
    def _flip(self, event: Flipped) -> None:
        flip = Flip(event.class_id, self.session.workload.phase, event.sites, event.this_phase_only)

        def answered(with_needs: bool | None) -> None:
            if with_needs is not None:
                self._edit(Edited(lambda profile: flip.applied(profile, with_needs)))

        if missing := flip.missing(self.edits.profile):
            needs = " and ".join(map(class_title, missing))
            question = f"It cannot fire without {needs}. Switch {needs} on too?"
            self.app.push_screen(Confirm(class_title(flip.class_id), question), answered)
        else:
            answered(False)

    @on(Remedied)
    def _remedy(self, event: Remedied) -> None:
        decisions = self._shown.compilation.decisions if self._shown else ()
        edit = partial(remedied, event.sites, decisions, self.session.workload.phase)
        if edit(self.edits.profile) == self.edits.profile:
            self.notify(
                "The profile says so already. That class's own row says what holds it back."
            )
        self._edit(Edited(edit))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        running = self.studies.running
        if action in ("ablate", "tune", "verify"):
            return (running.name == action if running else bool(self._shown)) or None
        ready = {
            "undo": self.edits.can_undo,
            "redo": self.edits.can_redo,
            "finding": self.studies.finding,
            "report": self._shown,
        }
        return bool(ready.get(action, True)) or None

    def action_visit(self, number: int) -> None:
        self.body.visit(number)

    def action_next_pane(self, by: int) -> None:
        self.body.step(by)

    def action_open_tab(self, number: int, tab: int) -> None:
        self.body.open(number, tab)

    def action_zoom(self) -> None:
        self.body.toggle_zoom()

    def action_search(self) -> None:
        if self.graph.has_focus_within:
            self.graph.search.begin()
        else:
            self.action_open_tab(1, 0)
            self.switches.search.begin()

    def action_undo(self) -> None:
        self.edits.undo()
        self.action_rerun()

    def action_redo(self) -> None:
        self.edits.redo()
        self.action_rerun()

    def action_pin(self) -> None:
        self.edits.toggle_pin()
        self.action_rerun()

    @work
    async def action_history(self) -> None:
        chosen = await self.app.push_screen_wait(history_dialog(self.edits))
        if chosen and chosen != self.edits.profile:
            self.edits.go_to(self.edits.tried[chosen])
            self.action_rerun()

    @work
    async def action_workload(self) -> None:
        if step := await self.app.push_screen_wait(step_form(self.session)):
            self._reload(step)

    def action_ablate(self) -> None:
        self._start_or_stop(self.studies.ablate)

    def action_verify(self) -> None:
        self._start_or_stop(self.studies.verify)

    def action_tune(self) -> None:
        self._start_or_stop(self._tune)

    def action_finding(self) -> None:
        if finding := self.studies.finding:
            self.app.push_screen(Details(finding.name, finding.details).add_class("roomy"))

    @work
    async def _start_or_stop(self, study: Callable[[], Awaitable[None]]) -> None:
        if self.studies.running:
            self.studies.stop()
            self._show()
        else:
            await study()

    async def _tune(self) -> None:
        """A winner never replaces edits that were made meanwhile; it waits in the history."""
        start, study = self.edits.current, await self.app.push_screen_wait(tune_form(self.session))
        if study and (tuning := await self.studies.tune(study)) and tuning.improved:
            tuned = start._replace(profile=tuning.profile)
            if self.edits.profile == start.profile:
                self.edits.go_to(tuned)
                self.action_rerun()
            else:
                self.edits.tried[tuned.profile] = tuned
                self.notify("The tuned profile is in the history (H).")

    @work
    async def action_export(self) -> None:
        if path := await self._save(profile_dialog(self.session)):
            self.edits.mark_exported(path)
            self._show()

    @work
    async def action_svg(self) -> None:
        await self._save(graph_dialog(self.loop, self.graph.stage))

    @work
    async def action_report(self) -> None:
        current = self._shown and self.studies.ablated == self._shown.compilation.profile
        await self._save(report_dialog(self.loop, self.studies.ablation if current else None))

    async def _save(self, dialog: SaveAs) -> Path | None:
        if path := await self.app.push_screen_wait(dialog):
            self.notify(f"Wrote {path}", markup=False)
        return path
