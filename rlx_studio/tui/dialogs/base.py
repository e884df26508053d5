"""The basic dialogs: confirm, details, choose, form and save. Escape answers each with None."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import ClassVar, TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import HorizontalGroup, VerticalScroll
from textual.screen import ModalScreen
from textual.suggester import SuggestFromList
from textual.widget import Widget
from textual.widgets import Input, Label, OptionList, Static

from rlx_studio.errors import StudioError
from rlx_studio.tui.state.compile_loop import explain
from rlx_studio.tui.widgets.compositor import SparingScreen
from rlx_studio.views.text import line

_T = TypeVar("_T")


class Dialog(ModalScreen[_T | None], SparingScreen[_T | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)")]

    def __init__(self, title: str, keys: str, *contents: Widget) -> None:
        super().__init__()
        self._frame = VerticalScroll(*contents)
        self._frame.can_focus = all(isinstance(widget, Static) for widget in contents)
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


class Details(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,q", "dismiss(None)")]

    def __init__(self, title: str, content: RenderableType) -> None:
        super().__init__(title, "esc close", Static(content))


class Choose(Dialog[_T]):
    def __init__(
        self, title: str, choices: Mapping[_T, RenderableType], current: _T, note: Text | str = ""
    ) -> None:
        self._choices = list(choices)
        options = OptionList(*choices.values())
        options.highlighted = self._choices.index(current) if current in choices else 0
        explanation = [Static(Text.assemble("\n", note))] if note else []
        super().__init__(title, "enter choose · esc cancel", options, *explanation)

    @on(OptionList.OptionSelected)
    def _chosen(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index])


class FormDialog(Dialog[_T]):
    """Answers with what `read` makes of its entries. It stays open, saying why, if that fails."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "app.focus_next"),
        Binding("up", "app.focus_previous"),
    ]

    def __init__(
        self,
        title: str,
        entries: Mapping[str, str],
        note: Text | str,
        read: Callable[..., _T],
        **suggestions: Iterable[str],
    ) -> None:
        self.failure = Static(classes="failure")
        self._inputs = [
            Input(value, compact=True, suggester=SuggestFromList(suggestions.get(name, ())))
            for name, value in entries.items()
        ]
        rows = map(HorizontalGroup, map(Label, map(line, entries)), self._inputs)
        explanation = Static(Text.assemble(note))
        keys = ("→ complete · " if suggestions else "") + "enter accept · esc cancel"
        super().__init__(title, keys, *rows, self.failure, explanation)
        self._read = read

    @on(Input.Submitted)
    @work(exclusive=True)
    async def _accept(self) -> None:
        self.failure.update(Text("…", "dim"))
        try:
            answer = await asyncio.to_thread(self._read, *(x.value.strip() for x in self._inputs))
        except Exception as error:
            self.failure.update(Text(explain(error)))
        else:
            self.dismiss(answer)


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
