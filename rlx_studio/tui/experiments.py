"""The workbench's experiments: editing a kernel, removing an experiment, and reloading plug-ins."""

import asyncio
import os
import shlex
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rich.text import Text
from textual.app import SuspendNotSupported
from textual.screen import Screen
from textual.timer import Timer

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.plugins import LOADED, Plugins
from rlx_studio.lab.timing.kernel_times import labels
from rlx_studio.profile.experiments import Experiment
from rlx_studio.sanitise import plain
from rlx_studio.tui.dialogs.base import Choose
from rlx_studio.tui.dialogs.kernel_editor import KernelEditor, Verdict
from rlx_studio.tui.panes.header import figures_in_a_line
from rlx_studio.tui.state.compile_loop import Compiled
from rlx_studio.tui.state.controller import Controller
from rlx_studio.tui.state.kernel_edits import KernelEdits
from rlx_studio.views.tables.kernels import before_and_after, kernel_rows
from rlx_studio.views.text import line

_LOOK_FOR_SAVES_S = 0.05


class Experiments:
    def __init__(self, screen: Screen[None], controller: Controller) -> None:
        self._screen, self._controller, self._session = screen, controller, controller.session
        self.edits = KernelEdits(controller)
        self._timer: Timer | None = None
        self._saves = asyncio.Lock()
        self._plugin_files = {x: FileVersion.of(x) for each in LOADED for x in each.files}

    @property
    def refusals(self) -> list[str]:
        """Why each kernel or plug-in was not taken as it was last saved."""
        kernels = (refusal.message for refusal in self.edits.refused.values())
        return [*kernels, *(failure for plugins in LOADED for failure in plugins.failures)]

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
                verdict = partial(self._verdict, path, launch)
                screen.app.push_screen(KernelEditor(kernel.name, path, verdict))
        except StudioError as error:
            screen.notify(str(error), severity="error", markup=False)

    async def remove_one(self) -> None:
        choices: dict[Path | Experiment, Text] = {
            path: line(f"the refused save of {path.name}") for path in self.edits.refused
        }
        choices |= {each: line(str(each)) for each in self._session.profile.experiments}
        if not choices:
            self._screen.notify("The profile has no kernel edit, join or cut.")
            return
        dialog = Choose("Remove an experiment", choices, next(iter(choices)))
        chosen = await self._screen.app.push_screen_wait(dialog)
        if isinstance(chosen, Path):
            self.edits.refused.pop(chosen, None)
            self._controller.rerun()
        elif chosen:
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
        for class_id in (x for x in plugins.class_ids if x not in known):
            profile = profile.with_class(class_id, True)
        if profile != self._session.profile:
            self._session.history.change(profile)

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

    def _verdict(self, path: Path, launch: int) -> Verdict:
        loop, refusal = self._controller.loop, self.edits.refused.get(path)
        if refusal and not refusal.message:
            return Text("compiling…", "italic"), None
        if trouble := refusal.message if refusal else loop.failure:
            return Text(f"✗ {plain(trouble)}", "red"), refusal.line if refusal else None
        lines = [figures_in_a_line(loop, self._session.history)]
        if loop.compiled and (measurement := loop.fresh_measurement):
            lines[:0] = _time_of(launch, loop.compiled, measurement)
            lines += [Text(f"! {plain(x)}", "yellow") for x in loop.compiled.misfits]
        return Text("\n").join(lines), None


def _time_of(launch: int, compiled: Compiled, measurement: Measurement) -> Iterator[Text]:
    rows = kernel_rows(compiled.compilation.folded, measurement, compiled.past)
    for row, label in zip(rows, labels(row.name for row in rows), strict=True):
        if launch in row.launches and row.ms is not None:
            yield before_and_after(row, (measurement.before or {}).get(label))


def _run(command: str, path: Path) -> str:
    """Why it could not be run. Textual would not take the terminal back after an exception."""
    try:
        subprocess.run([*shlex.split(command, posix=os.name == "posix"), path], check=False)
    except (OSError, ValueError) as error:
        return str(getattr(error, "strerror", error))
    return ""
