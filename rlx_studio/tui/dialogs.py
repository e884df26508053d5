"""Questions that the screen asks. Escape answers each with None."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, OptionList, Static

from rlx_studio.errors import StudioError
from rlx_studio.views.text import line

_T = TypeVar("_T")


class Dialog(ModalScreen[_T | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)")]

    def __init__(self, title: str, keys: str, *contents: Widget) -> None:
        super().__init__()
        self._frame = VerticalScroll(*contents)
        self._frame.can_focus = not any(widget.can_focus for widget in contents)
        self._frame.border_title, self._frame.border_subtitle = line(title), keys

    def compose(self) -> ComposeResult:
        yield self._frame


class Confirm(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)"),
        Binding("n", "dismiss(False)"),
    ]

    def __init__(self, title: str, question: str) -> None:
        super().__init__(title, "y yes · n no", Static(Text(question)))


class Choose(Dialog[str]):
    def __init__(self, title: str, choices: Sequence[str], current: str, note: str = "") -> None:
        options = OptionList(*map(line, choices))
        options.highlighted = choices.index(current) if current in choices else 0
        explanation = [Static(Text(f"\n{note}"))] if note else []
        super().__init__(title, "enter choose · esc cancel", options, *explanation)
        self._choices = choices

    @on(OptionList.OptionSelected)
    def _chosen(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index])


class SaveAs(Dialog[Path]):
    """Asks for a path, and before overwriting. It stays open, saying why, if the write fails."""

    def __init__(
        self, title: str, suggestion: str, note: str, write: Callable[[Path], None]
    ) -> None:
        self.failure = Static(classes="failure")
        path = Input(suggestion, compact=True)
        super().__init__(title, "enter save · esc cancel", path, self.failure, Static(Text(note)))
        self._write = write

    @on(Input.Submitted)
    @work(exclusive=True)
    async def _save(self, event: Input.Submitted) -> None:
        if not (typed := event.value.strip()):
            return
        path = Path(os.path.expanduser(typed))  # noqa: PTH111 (Path's raises for an unknown user)
        overwrite = Confirm("Overwrite", f"{path} exists. Overwrite it?")
        try:
            if path.is_file() and not await self.app.push_screen_wait(overwrite):
                return
            await asyncio.to_thread(self._write, path)
        except (StudioError, OSError) as error:
            self.failure.update(Text(str(error)))
        else:
            self.dismiss(path)
