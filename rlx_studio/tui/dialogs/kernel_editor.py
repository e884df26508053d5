"""The kernel editor, for a user who has set no editor of their own."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.binding import Binding, BindingType
from textual.widgets import Static, TextArea

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text, write_whole
from rlx_studio.tui.dialogs.base import Confirm, Dialog

_REFRESH_S = 0.1

Verdict = tuple[Text, int | None]
"""What came of the last save, and the line of its error."""


class KernelEditor(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "save", priority=True),
        Binding("escape", "close", priority=True),
    ]

    def __init__(self, name: str, path: Path, verdict: Callable[[], Verdict]) -> None:
        self._path, self._verdict, self._saved = path, verdict, read_text(path)
        self._shown: Verdict | None = None
        self.code = TextArea(self._saved, soft_wrap=False, show_line_numbers=True, compact=True)
        self.status = Static()
        super().__init__(name, "ctrl+s save · esc close", self.code, self.status)

    def on_mount(self) -> None:
        self._follow()
        self.set_interval(_REFRESH_S, self._follow)

    def action_save(self) -> None:
        try:
            write_whole(self._path, self.code.text)
            self._saved = self.code.text
        except StudioError as error:
            self.status.update(Text(str(error), "red"))

    @work
    async def action_close(self) -> None:
        question = Confirm("Close", "The kernel has changes that are not saved. Drop them?")
        dropped = self.code.text == self._saved or bool(await self.app.push_screen_wait(question))
        if dropped:
            self.dismiss(None)

    def _follow(self) -> None:
        if (verdict := self._verdict()) != self._shown:
            text, line = self._shown = verdict
            self.status.update(text)
            if line and self.code.text == self._saved:
                self.code.move_cursor((line - 1, 0), center=True)
