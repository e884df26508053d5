"""The workbench's experiments: editing a kernel, removing an experiment, and reloading plug-ins."""

import asyncio
import os
import shlex
import subprocess
from functools import partial
from pathlib import Path

from rich.text import Text
from textual.app import SuspendNotSupported
from textual.screen import Screen
from textual.timer import Timer

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion
from rlx_studio.lab.plugins import LOADED, Plugins
from rlx_studio.tui.dialogs.base import Choose
from rlx_studio.tui.dialogs.kernel_editor import KernelEditor, Verdict
from rlx_studio.tui.panes.header import figures_in_a_line
from rlx_studio.tui.state.controller import Controller
from rlx_studio.tui.state.kernel_edits import KernelEdits
from rlx_studio.views.text import line

_LOOK_FOR_SAVES_S = 0.05


class Experiments:
    def __init__(self, screen: Screen[None], controller: Controller) -> None:
        self._screen, self._controller, self._session = screen, controller, controller.session
        self.edits = KernelEdits(controller)
        self._timer: Timer | None = None
        self._saves = asyncio.Lock()
        self._plugin_files = {x: FileVersion.of(x) for each in LOADED for x in each.files}
        for plugins in LOADED:
            self._note(plugins.failures)

    async def edit_kernel(self, compilation: Compilation, launch: int) -> None:
        screen = self._screen
        try:
            kernel = await asyncio.to_thread(self._session.kernel_file, compilation, launch)
            path = self.edits.file_of(kernel)
            self._timer = self._timer or screen.set_interval(_LOOK_FOR_SAVES_S, self._take_saves)
            if command := os.environ.get("VISUAL") or os.environ.get("EDITOR"):
                self._run_editor(command, path)
                screen.notify(f"Each save of {path} is compiled and timed.", markup=False)
            else:
                screen.app.push_screen(KernelEditor(kernel.name, path, self._verdict))
        except StudioError as error:
            screen.notify(str(error), severity="error", markup=False)

    async def remove_one(self) -> None:
        if not (experiments := self._session.profile.experiments):
            self._screen.notify("The profile has no kernel edit, join or cut.")
            return
        choices = {each: line(str(each)) for each in experiments}
        dialog = Choose("Remove an experiment", choices, experiments[0])
        if chosen := await self._screen.app.push_screen_wait(dialog):
            self._controller.change(self._session.profile.without_experiment(chosen))

    def reload_saved_plugins(self) -> None:
        """A class that the save adds is switched on, as it would have been at the start."""
        now = {path: FileVersion.of(path) for path in self._plugin_files}
        if not any(x.stamp and x != self._plugin_files[path] for path, x in now.items()):
            return
        self._plugin_files = now
        for plugins in LOADED:
            self._reload(plugins)
        self._controller.reload()

    def _reload(self, plugins: Plugins) -> None:
        known, profile = plugins.class_ids, self._session.profile
        try:
            plugins.load()
        except StudioError as error:
            plugins.failures.append(str(error))
        self._note(plugins.failures)
        for class_id in (x for x in plugins.class_ids if x not in known):
            profile = profile.with_class(class_id, True)
        if profile != self._session.profile:
            self._session.history.change(profile)

    def _note(self, failures: list[str]) -> None:
        self._controller.notices["plug-in"] = "; ".join(failures)

    def _take_saves(self) -> None:
        for path in self.edits.saved():
            self._screen.run_worker(self._take(path), group="save", description="save")

    async def _take(self, path: Path) -> None:
        async with self._saves:
            await self.edits.take(path)

    def _run_editor(self, command: str, path: Path) -> None:
        run = partial(_run, command, path)
        try:
            with self._screen.app.suspend():
                failure = run()
        except SuspendNotSupported:
            failure = run()
        if failure:
            raise StudioError(f"cannot run the editor {command!r}: {failure}")

    def _verdict(self) -> Verdict:
        loop = self._controller.loop
        if trouble := self.edits.refusal or loop.failure:
            return Text(f"✗ {trouble}", "red"), self.edits.error_line
        return figures_in_a_line(loop, self._session.history), None


def _run(command: str, path: Path) -> str:
    """Why it could not be run. Textual would not take the terminal back after an exception."""
    try:
        subprocess.run([*shlex.split(command, posix=os.name == "posix"), path], check=False)
    except (OSError, ValueError) as error:
        return str(getattr(error, "strerror", error))
    return ""
