"""The file watch, which notices that a model's file was saved."""

from collections.abc import Callable

from rlx_studio.files import FileVersion
from rlx_studio.lab.session import Session


class Watch:
    def __init__(self, session: Session, changed: Callable[[], object]) -> None:
        self._session, self._changed = session, changed
        script = session.model.watched
        self._seen = {script: FileVersion.of(script)} if script else {}

    def look(self) -> None:
        """A file that is missing has not changed yet: some editors save by replacing it."""
        seen = {file.path: file for file in self._session.model.files} | self._seen
        now = (FileVersion.of(path) for path in seen)
        if saved := {file.path: file for file in now if file.stamp and file != seen[file.path]}:
            self._seen |= saved
            self._changed()
