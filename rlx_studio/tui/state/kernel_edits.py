"""The kernels that are being edited: their files, and what a save does to the profile."""

import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion, write_whole
from rlx_studio.lab.edit_guard import ShaderError
from rlx_studio.lab.kernel_files import file_stem, read_kernel
from rlx_studio.profile.kernel_edit import KernelEdit
from rlx_studio.tui.state.compile_loop import explain
from rlx_studio.tui.state.controller import Controller


class Refusal(NamedTuple):
    """Why a file's last save is in no profile."""

    message: str
    line: int | None = None


class KernelEdits:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._seen: dict[Path, FileVersion] = {}
        self.refused: dict[Path, Refusal] = {}
        """These files must not be written over. One that is being compiled has no message yet."""

    def file_of(self, kernel: KernelEdit) -> Path:
        """From now on, `saved` looks at it."""
        path = self._folder / f"{file_stem(kernel)}.{kernel.replaces[:6]}.wgsl"
        if path not in self.refused or not path.exists():
            write_whole(path, kernel.text)
            self._seen[path] = FileVersion.of(path)
        return path

    def saved(self) -> list[Path]:
        """Since the last call. One that is missing is still being saved, by replacing it."""
        now = (FileVersion.of(path) for path in self._seen)
        changed = {x.path: x for x in now if x.stamp and x != self._seen[x.path]}
        self._seen |= changed
        return list(changed)

    async def take(self, path: Path) -> None:
        """If it compiles, it goes into the profile, and is timed against the original kernel."""
        controller, session = self._controller, self._controller.session
        self.refused[path] = Refusal("")
        controller.pause()
        try:
            edit = read_kernel(path)
            await controller.loop.undisturbed(partial(self._build, edit))
        except Exception as error:
            message = f"{explain(error)} (the last good version stays)"
            line = error.line if isinstance(error, ShaderError) else None
            self.refused[path] = Refusal(message, line)
        else:
            self.refused.pop(path, None)
            if (edited := session.profile.with_experiment(edit)) != session.profile:
                session.history.change(edited)
                if not edit.changes_nothing:
                    session.history.previous = edited.without_experiment(edit)
        controller.rerun()

    def close(self) -> None:
        """A file whose last save is in no profile is left for the user."""
        for path in self._seen.keys() - self.refused.keys():
            path.unlink(missing_ok=True)
        if self._seen and not any(self._folder.iterdir()):
            self._folder.rmdir()

    def _build(self, edit: KernelEdit) -> None:
        session = self._controller.session
        session.build_kernels(session.compile(session.profile.with_experiment(edit), strict=False))

    @cached_property
    def _folder(self) -> Path:
        try:
            return Path(tempfile.mkdtemp(prefix="rlx-kernels-"))
        except OSError as error:
            raise StudioError(f"cannot make a folder for kernels: {error.strerror}") from error
