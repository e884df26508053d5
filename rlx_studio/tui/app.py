"""The app: a workbench for the model, and over it at times one for an exemplar."""

from collections.abc import Iterable
from functools import partial

from textual import on, work
from textual.app import SystemCommand
from textual.screen import Screen

from rlx_studio.lab.catalog import EXEMPLAR
from rlx_studio.lab.session import Session
from rlx_studio.profile.registry import find_class
from rlx_studio.tui.dialogs.base import Confirm
from rlx_studio.tui.dialogs.forms import model_form, open_beside
from rlx_studio.tui.dialogs.help import Help
from rlx_studio.tui.keys import COMMANDS
from rlx_studio.tui.messages import ExemplarWanted
from rlx_studio.tui.theme import DARK, LIGHT
from rlx_studio.tui.widgets.key_queue import OneKeyAtATime
from rlx_studio.tui.workbench import Workbench


class StudioApp(OneKeyAtATime):
    TITLE = "RLX Studio"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "Dialog *, CommandInput"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (130, "-wide"), (180, "-vast")]  # noqa: RUF012

    def __init__(self, session: Session) -> None:
        super().__init__()
        for palette in (DARK, LIGHT):
            self.register_theme(palette.theme)
        self.ansi_theme_dark, self.ansi_theme_light = DARK.ansi, LIGHT.ansi
        self.theme = DARK.name
        self.model = Workbench(session)
        self.exemplar: Workbench | None = None

    @property
    def workbench(self) -> Workbench:
        return self.exemplar or self.model

    def on_mount(self) -> None:
        self.push_screen(self.model)

    def on_unmount(self) -> None:
        for workbench in {self.workbench, self.model}:
            workbench.session.close()

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        """The commands that apply now."""
        for command in COMMANDS if screen is self.workbench else ():
            target, _, action = command.action.rpartition(".")
            if (self if target else screen).check_action(action, ()):
                run = partial(screen.run_action, command.action)
                yield SystemCommand(command.tooltip, command.key, run)
        for pane in self.workbench.panes if screen is self.workbench else ():
            for tab, title in enumerate(pane.tabs):
                go = partial(self.workbench.body.open, pane.number, tab)
                yield SystemCommand(f"go to {title}", str(pane.number), go)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        ready = {"back": self.exemplar, "open_model": self.model.controller.loop.adapter}
        return ready.get(action, True) is not None

    @on(ExemplarWanted)
    async def _open_exemplar(self, event: ExemplarWanted) -> None:
        if (adapter := self.model.controller.loop.adapter) is None:
            self.notify("The device is not open yet.")
            return
        if running := self.model.controller.studies.running:
            self.notify(f"Stop {running.name} first: the two would disturb each other's times.")
            return
        await self.action_back()
        session = open_beside(self.model.session, adapter, EXEMPLAR + event.class_id)
        self.exemplar = Workbench(session)
        await self.push_screen(self.exemplar)
        self.exemplar.feature(find_class(event.class_id))

    async def action_back(self) -> None:
        if exemplar := self.exemplar:
            self.exemplar = None
            await self.pop_screen()
            exemplar.session.close()

    def action_toggle_theme(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name

    def action_help(self) -> None:
        self.push_screen(Help())

    @work
    async def action_open_model(self) -> None:
        adapter, old = self.model.controller.loop.adapter, self.model
        session = await self.push_screen_wait(model_form(old.session, adapter)) if adapter else None
        if session is None:
            return
        same = session.source is old.session.source
        if same or await self._may_leave("Open a model", "Leave them?"):
            await self.action_back()
            if same:
                session.continue_from(old.session)
            self.model = Workbench(session)
            await self.switch_screen(self.model)
            old.session.close()
        else:
            session.close()

    async def action_quit(self) -> None:
        self._quit()

    @work
    async def _quit(self) -> None:
        if await self._may_leave("Quit", "Quit anyway?"):
            self.exit()

    async def _may_leave(self, title: str, question: str) -> bool:
        confirm = Confirm(title, f"The profile has unexported changes. {question}")
        return not self.model.session.history.unexported or bool(
            await self.push_screen_wait(confirm)
        )
