"""The kernels that are being edited: their files, and what a save does to the profile."""

import tempfile
from functools import cached_property, partial
from pathlib import Path

from rlx_studio.errors import StudioError
from rlx_studio.files import FileVersion, write_whole
from rlx_studio.lab.edit_guard import ShaderError
from rlx_studio.lab.kernel_files import file_stem, read_kernel
from rlx_studio.profile.kernel_edit import KernelEdit
from rlx_studio.tui.state.compile_loop import explain
from rlx_studio.tui.state.controller import Controller

_TOPIC = "kernel"


class KernelEdits:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._seen: dict[Path, FileVersion] = {}
        self._refused: set[Path] = set()
        """Files whose last save is in no profile, and so must not be written over."""
        self.error_line: int | None = None

    @property
    def refusal(self) -> str:
        """Why the last save was not taken, if it was not."""
        return self._controller.notices.get(_TOPIC, "")

    def file_of(self, kernel: KernelEdit) -> Path:
        """From now on, `saved` looks at it."""
        path = self._folder / f"{file_stem(kernel)}.{kernel.replaces[:6]}.wgsl"
        if path not in self._refused or not path.exists():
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
        self._refused.add(path)
        controller.pause()
        try:
            edit = read_kernel(path)
            await controller.loop.undisturbed(partial(self._build, edit))
        except Exception as error:
            self.error_line = error.line if isinstance(error, ShaderError) else None
            controller.notices[_TOPIC] = f"{explain(error)} (the last good version stays)"
        else:
            self._refused.discard(path)
            self.error_line = None
            controller.notices.pop(_TOPIC, None)
            if (edited := session.profile.with_experiment(edit)) != session.profile:
                session.history.change(edited)
                if not edit.changes_nothing:
                    session.history.previous = edited.without_experiment(edit)
        controller.rerun()

    def close(self) -> None:
        """A file whose last save is in no profile is left for the user."""
        for path in self._seen.keys() - self._refused:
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
