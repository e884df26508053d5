"""The app: it lays out the panes, passes edits to the loop, and results back to the panes."""

import re
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widgets import Footer, OptionList, Static

from rlx_studio.files import write_whole
from rlx_studio.lab.session import Session
from rlx_studio.profile.compile_profile import CompileProfile
from rlx_studio.profile.upstream import carry_over
from rlx_studio.tui.classes_tab import ClassesTab
from rlx_studio.tui.dialogs import Confirm, SaveAs
from rlx_studio.tui.edits import Configuration, Edits
from rlx_studio.tui.fusion_tab import FusionTab
from rlx_studio.tui.graph_pane import GraphPane
from rlx_studio.tui.header import Header
from rlx_studio.tui.help import Help
from rlx_studio.tui.kernels_tab import KernelsTab
from rlx_studio.tui.loop import Compiled, Loop
from rlx_studio.tui.messages import Edited, Selected
from rlx_studio.tui.pane import Pane
from rlx_studio.tui.profile_tab import ProfileTab
from rlx_studio.tui.source_tab import SourceTab
from rlx_studio.tui.theme import ANSI_COLOURS, STALE_OPACITY, THEME
from rlx_studio.views.dumps import memory_dump
from rlx_studio.views.svg import graph_svg


def run_tui(session: Session) -> None:
    StudioApp(session).run()


class StudioApp(App[None]):
    TITLE = "RLX Studio"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "Rows, Dialog *"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "search", "search", key_display="/"),
        Binding("u", "undo", "undo"),
        Binding("b", "pin", "pin baseline"),
        Binding("r", "rerun", show=False),
        Binding("e", "export", "export"),
        Binding("s", "svg", "svg"),
        Binding("question_mark", "help", "help", key_display="?"),
        Binding("q", "quit", "quit"),
        *(Binding(str(number), f"visit({number})", show=False) for number in range(1, 5)),
    ]
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (130, "-wide")]  # noqa: RUF012

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.register_theme(THEME)
        self.theme, self.ansi_theme_dark = THEME.name, ANSI_COLOURS
        self.session = session
        self.edits = Edits(Configuration.named(session.profile_name, session.profile))
        self.loop = Loop(session, self._show)
        self._shown: Compiled | None = None

        self.header = Header()
        self.banner = Static(id="banner")
        self.switches = ClassesTab(session.profile, session.workload.phase)
        self.fields = ProfileTab(self.edits.current)
        self.graph = GraphPane(2, session)
        self.kernels = KernelsTab(session.workload.past)
        self.fusion, self.source, self.memory = FusionTab(), SourceTab(), Static()
        dumps = {"Fusion dump": self.fusion, "WGSL": self.source}
        self.panes = (
            Pane(1, {"Classes": self.switches, "Profile": self.fields}, id="settings"),
            self.graph,
            Pane(3, {"Kernels": self.kernels}, id="kernels"),
            Pane(4, {**dumps, "Memory": VerticalScroll(self.memory)}, id="dumps"),
        )

    def compose(self) -> ComposeResult:
        yield self.header
        yield self.banner
        yield Horizontal(
            *self.panes[:2],
            Vertical(*self.panes[2:], id="results"),
            id="body",
            classes="front-2",
        )
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._start()

    def on_unmount(self) -> None:
        self.loop.close()

    def _start(self) -> None:
        self.session.profile = self.edits.profile
        self._run(self.edits.profile, self.edits.baseline)
        self.refresh_bindings()

    @work(exclusive=True, group="loop")
    async def _run(self, profile: CompileProfile, baseline: CompileProfile | None) -> None:
        await self.loop.run(profile, baseline)

    def _show(self) -> None:
        loop, compiled = self.loop, self.loop.compiled
        self.header.show(loop, self.edits)
        self._show_problems()
        self.switches.show(self.edits.profile, compiled and compiled.compilation)
        self.fields.show(self.edits.current)
        self.panes[3].styles.opacity = STALE_OPACITY if loop.compiled_is_stale else 1
        if compiled:
            measurement = None if loop.measurement_is_stale else loop.measurement
            self.kernels.show(compiled.compilation.program, measurement)
        if compiled and compiled is not self._shown:
            self._shown = compiled
            self.graph.show(compiled.compilation)
            self.fusion.show(compiled.compilation)
            self.memory.update(memory_dump(compiled.compilation))
            self.refresh_bindings()

    def _show_problems(self) -> None:
        loop, problems = self.loop, []
        if loop.failure:
            problems.append(Text(f"✗ {loop.failure} (r tries again; your edits are kept)", "red"))
        if loop.compiled and loop.compiled.failed_check and not loop.compiled_is_stale:
            problems.append(Text(f"✗ {loop.compiled.failed_check}", "red"))
        if loop.no_adapter:
            problems.append(Text(f"! Running on the NumPy backend: {loop.no_adapter}", "yellow"))
        self.banner.display = bool(problems)
        self.banner.update(Text("\n").join(problems))

    @on(OptionList.OptionHighlighted, "#kernels Rows")
    def _show_source(self) -> None:
        if self._shown and (index := self.kernels.list.highlighted) is not None:
            kernel = self.kernels.kernels[index]
            self.source.show(kernel.name, self._shown.sources[kernel.launches[0]])

    @on(Selected)
    def _link(self, event: Selected) -> None:
        for view in (self.switches.list, self.graph.view, self.kernels.list, self.fusion.list):
            view.link(event.subject)

    @on(Edited)
    def _edit(self, event: Edited) -> None:
        self.edits.change(event.edit(self.edits.profile), event.preset)
        self._start()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        ready = {"undo": self.edits.can_undo, "svg": self._shown is not None}
        return ready.get(action, True) or None

    def action_visit(self, number: int) -> None:
        pane = self.panes[number - 1]
        self.action_open_tab(number, pane.tab + pane.has_focus_within)

    def action_next_pane(self, by: int) -> None:
        here = next(index for index, pane in enumerate(self.panes) if pane.has_focus_within)
        self.action_visit((here + by) % len(self.panes) + 1)

    def action_open_tab(self, number: int, tab: int) -> None:
        pane = self.panes[number - 1]
        if number > 1:
            self.query_one("#body").set_classes(f"front-{number}")
        if tab != pane.tab:
            pane.switch_to(tab)
        pane.enter()

    def action_search(self) -> None:
        self.action_open_tab(1, 0)
        self.switches.begin_search()

    def action_undo(self) -> None:
        self.edits.undo()
        self._start()

    def action_pin(self) -> None:
        self.edits.toggle_pin()
        self._start()

    def action_rerun(self) -> None:
        self._start()

    def action_help(self) -> None:
        self.push_screen(Help())

    @work
    async def action_export(self) -> None:
        note = f"{carry_over(self.edits.profile)}\nTimes and errors are those of Studio's kernels."
        dialog = SaveAs("Export the profile", f"{self._stem}.rlx.toml", note, self.session.export)
        if path := await self.push_screen_wait(dialog):
            self.edits.mark_exported(path.name)
            self._show()
            self.notify(f"Wrote {path}", markup=False)

    @work
    async def action_svg(self) -> None:
        assert self._shown
        compilation, stage = self._shown.compilation, self.graph.stage

        def write(path: Path) -> None:
            write_whole(path, graph_svg(compilation, stage))

        note = "Draws the stage that the graph pane shows."
        dialog = SaveAs("Save the graph", f"{self._stem}.{stage}.svg", note, write)
        if path := await self.push_screen_wait(dialog):
            self.notify(f"Wrote {path}", markup=False)

    async def action_quit(self) -> None:
        if self.edits.unexported:
            question = Confirm("Quit", "The profile has unexported changes. Quit anyway?")
            self.push_screen(question, lambda yes: self.exit() if yes else None)
        else:
            self.exit()

    @property
    def _stem(self) -> str:
        return re.sub(r"[^\w.-]+", "_", Path(self.session.model.name).name) or "model"
