"""The workbench: the screen of one open model. Keys go to the controller, whose state it shows."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.reactive import Reactive
from textual.widget import Widget

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.lab.session import Session
from rlx_studio.profile.registry import FusionClass
from rlx_studio.sanitise import plain
from rlx_studio.tui.dialogs.base import Confirm, Details, SaveAs
from rlx_studio.tui.dialogs.forms import bundle_form, step_form, tune_form
from rlx_studio.tui.dialogs.history import history_dialog
from rlx_studio.tui.dialogs.saving import graph_dialog, profile_dialog, report_dialog
from rlx_studio.tui.dialogs.text_form import text_form
from rlx_studio.tui.experiments import Experiments
from rlx_studio.tui.keys import COMMANDS
from rlx_studio.tui.messages import Considered, Edited, Flipped, Remedied, Selected
from rlx_studio.tui.panes.banner import Banner
from rlx_studio.tui.panes.classes_tab import ClassesTab
from rlx_studio.tui.panes.dumps_pane import DumpsPane
from rlx_studio.tui.panes.graph_pane import GraphPane
from rlx_studio.tui.panes.header import Header
from rlx_studio.tui.panes.kernels_tab import KernelsTab
from rlx_studio.tui.panes.pane_grid import PaneGrid
from rlx_studio.tui.panes.profile_tab import ProfileTab
from rlx_studio.tui.state.compile_loop import Compiled
from rlx_studio.tui.state.controller import Controller
from rlx_studio.tui.state.file_watch import Watch
from rlx_studio.tui.state.toggles import Flip, remedied
from rlx_studio.tui.widgets.compositor import SparingScreen
from rlx_studio.tui.widgets.fading import GRACE_S, Fade
from rlx_studio.tui.widgets.frames import frame_painted
from rlx_studio.tui.widgets.key_bar import KeyBar
from rlx_studio.tui.widgets.pane import Pane
from rlx_studio.tui.widgets.row_list import RowList
from rlx_studio.views.graph.picture import STAGES
from rlx_studio.views.tables.decisions import class_title

_WATCH_EVERY_S = 0.25


class Workbench(SparingScreen[None]):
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
        self.controller = Controller(session, self)
        self.experiments = Experiments(self, self.controller)
        self.graph = GraphPane(2, session)
        self._shown: Compiled | None = None

        self.header, self.banner = Header(), Banner()
        self.switches = ClassesTab(self.session.profile, session.workload.phase)
        self.fields = ProfileTab(self.session.history.current)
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
        self.set_interval(_WATCH_EVERY_S, Watch(self.session, self.controller.reload).look)
        self.set_interval(_WATCH_EVERY_S, self.experiments.reload_saved_plugins)
        for message in self.session.profile.ignored:
            self.notify(plain(message), severity="warning", timeout=15, markup=False)
        self.action_rerun()

    def on_unmount(self) -> None:
        self.controller.close()
        self.experiments.edits.close()

    def feature(self, entry: FusionClass) -> None:
        """Start with the cursor on this class, beside the launches."""
        self.graph.switch_to(STAGES.index("fusion"))
        self.switches.go_to(entry)

    def start(self, work: Callable[[], Awaitable[None]], group: str) -> None:
        # Without a description, Textual would make one of the arguments' reprs.
        self.run_worker(work, group=group, description=group, exclusive=True)

    async def painted(self) -> None:
        await frame_painted(self)

    async def draw_ahead(self, compilation: Compilation) -> None:
        await self.graph.draw_ahead(compilation)

    def model_changed(self, new_step: bool) -> None:
        self.switches.phase = self.session.workload.phase
        if new_step:
            self.graph.start_afresh()
        self.graph.redraw()

    def show(self) -> None:
        loop, studies, history = self.controller.loop, self.controller.studies, self.session.history
        compiled = loop.compiled
        self.header.show(loop, history, self.controller.judge)
        self.banner.show(loop, history, studies, self.experiments.refusals)
        self.switches.show(self.session.profile, compiled and compiled.compilation)
        self.switches.show_gains(studies.ablation, stale=studies.ablated != self.session.profile)
        self.panes[0].set_class(studies.ablation is not None, "with-gains")
        self.panes[0].fill(self.fields, partial(self.fields.show, history.current))
        self._dumps_fade.show(loop.compiled_is_stale)
        self.refresh_bindings()
        if loop.compiled_is_stale and loop.activity:  # Marking the old results would delay the new.
            self.set_timer(GRACE_S, self._show_results)
        else:
            self._show_results()

    def _show_results(self) -> None:
        loop = self.controller.loop
        if (compiled := loop.compiled) is None:
            return
        self.kernels.show(compiled, loop.sources, loop.fresh_measurement, loop.analysis)
        self.graph.show(compiled.compilation, loop.fresh_measurement)
        self.graph.tint_by(self.controller.studies.sensitivity)
        if compiled is not self._shown:
            self._shown = compiled
            self.dumps.show(compiled.compilation)
        self._show_source()

    @on(RowList.Moved, "#kernels RowList")
    def _show_source(self) -> None:
        self.dumps.fill(self.dumps.source, self._fill_source)

    def _fill_source(self) -> None:
        sources, kernel = self.controller.loop.sources, self.kernels.current
        if self._shown and sources and kernel:
            first = kernel.launches[0]
            launch = self._shown.compilation.program.launches[first]
            self.dumps.source.show(launch.name, sources[first])

    @on(Selected)
    def _link(self, event: Selected) -> None:
        self.graph.view.link(event.subject)
        for tab in (self.switches, self.kernels, self.dumps.fusion, self.dumps.memory):
            tab.list.link(event.subject)

    @on(Edited)
    def _edit(self, event: Edited) -> None:
        self.controller.change(event.edit(self.session.profile), event.preset)

    @on(Considered)
    def _prefetch(self, event: Considered) -> None:
        flip = Flip(event.class_id, self.session.workload.phase)
        self.controller.prefetch(flip.applied, self.graph.prefetch)

    @on(Flipped)
    def _flip(self, event: Flipped) -> None:
        flip = Flip(event.class_id, self.session.workload.phase, event.sites, event.this_phase_only)

        def answered(with_needs: bool | None) -> None:
            if with_needs is not None:
                self._edit(Edited(lambda profile: flip.applied(profile, with_needs)))

        if missing := flip.missing(self.session.profile):
            needs = " and ".join(map(class_title, missing))
            question = f"It cannot fire without {needs}. Switch {needs} on too?"
            self.app.push_screen(Confirm(class_title(flip.class_id), question), answered)
        else:
            answered(False)

    @on(Remedied)
    def _remedy(self, event: Remedied) -> None:
        decisions = self._shown.compilation.decisions if self._shown else ()
        edit = partial(remedied, event.sites, decisions, self.session.workload.phase)
        if edit(self.session.profile) == self.session.profile:
            self.notify(
                "The profile says so already. That class's own row says what holds it back."
            )
        self._edit(Edited(edit))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        running = self.controller.studies.running
        if action in ("ablate", "bundle", "tune", "verify", "sensitivity"):
            return (running.name == action if running else bool(self._shown)) or None
        ready = {
            "undo": self.session.history.can_undo,
            "redo": self.session.history.can_redo,
            "finding": self.controller.studies.finding,
            "report": self._shown,
            "edit_kernel": self.kernels.current,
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

    def action_rerun(self) -> None:
        self.controller.rerun()

    def action_undo(self) -> None:
        self.controller.undo()

    def action_redo(self) -> None:
        self.controller.redo()

    def action_pin(self) -> None:
        self.controller.toggle_pin()

    @work
    async def action_history(self) -> None:
        if chosen := await self.app.push_screen_wait(history_dialog(self.session.history)):
            self.controller.go_to(self.session.history.tried[chosen])

    @work
    async def action_workload(self) -> None:
        if step := await self.app.push_screen_wait(step_form(self.session)):
            self.controller.reload(step)

    @work
    async def action_edit_kernel(self) -> None:
        if not self.graph.has_focus_within:
            if self._shown and (kernel := self.kernels.current):
                await self.experiments.edit_kernel(self._shown.compilation, kernel.launches[0])
        elif launch := self.graph.launch_at_the_cursor():
            await self.experiments.edit_kernel(*launch)
        else:
            self.notify("No kernel computes this box.")

    @work
    async def action_remove_experiment(self) -> None:
        await self.experiments.remove_one()

    def action_ablate(self) -> None:
        self._start_or_stop(self.controller.studies.ablate)

    def action_verify(self) -> None:
        self._start_or_stop(self.controller.studies.verify)

    def action_tune(self) -> None:
        self._start_or_stop(self._tune)

    @work
    async def action_text(self) -> None:
        judge = self.controller.judge
        texts = await self.app.push_screen_wait(text_form(self.session, judge.text))
        if texts is not None:
            judge.use(next(iter(texts), None))
            self.controller.rerun()

    def action_sensitivity(self) -> None:
        if text := self.controller.judge.text:
            self._start_or_stop(partial(self.controller.studies.rank, text))
        else:
            self.notify("Sensitivity is estimated on a text. Give one with T.")

    def action_bundle(self) -> None:
        self._start_or_stop(self._bundle)

    def action_finding(self) -> None:
        if finding := self.controller.studies.finding:
            self.app.push_screen(Details(finding.name, finding.details).add_class("roomy"))

    @work
    async def _start_or_stop(self, study: Callable[[], Awaitable[None]]) -> None:
        if self.controller.studies.running:
            self.controller.studies.stop()
        else:
            await study()

    async def _bundle(self) -> None:
        if study := await self.app.push_screen_wait(bundle_form(self.session)):
            await self.controller.studies.bundle(study)

    async def _tune(self) -> None:
        start = self.session.history.current
        study = await self.app.push_screen_wait(tune_form(self.session))
        if study and await self.controller.tune(start, study):
            self.notify("The tuned profile is in the history (H).")

    @work
    async def action_export(self) -> None:
        if path := await self._save(profile_dialog(self.session)):
            self.controller.mark_exported(path)

    @work
    async def action_svg(self) -> None:
        await self._save(graph_dialog(self.controller.loop, self.graph.stage))

    @work
    async def action_report(self) -> None:
        current = self._shown and self.controller.studies.ablated == self._shown.compilation.profile
        await self._save(
            report_dialog(
                self.controller.loop, self.controller.studies.ablation if current else None
            )
        )

    async def _save(self, dialog: SaveAs) -> Path | None:
        if path := await self.app.push_screen_wait(dialog):
            self.notify(f"Wrote {path}", markup=False)
        return path
