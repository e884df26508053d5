"""The search bar: a line to type in, beside the widget that it searches."""

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.reactive import Reactive
from textual.widget import Widget
from textual.widgets import Input


class SearchBar(Input):
    """In sight while it has the focus or holds text."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("down", "submit", show=False)]

    virtual_size = Reactive(Size())
    """Textual's would lay the screen out for each character."""

    def __init__(self, placeholder: str, searched: Widget) -> None:
        super().__init__(placeholder=placeholder, compact=True)
        self.display = False
        self._searched = searched

    def check_consume_key(self, key: str, character: str | None) -> bool:
        """Textual does not know `slash` for a character, and scopes are full of them."""
        return key == "slash" or super().check_consume_key(key, character)

    def begin(self) -> None:
        self.display = True
        self.screen.set_focus(self)

    def end(self) -> None:
        self.value = ""
        self.on_input_submitted()

    def on_input_submitted(self) -> None:
        self.screen.set_focus(self._searched)
        self.display = bool(self.value)
