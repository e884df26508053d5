"""A note: text in a space of fixed size."""

from textual.reactive import Reactive
from textual.visual import VisualType
from textual.widgets import Static


class Note(Static):
    """Changes with every move of a cursor, so it spares the screen a new layout."""

    auto_links = Reactive(False)

    def show(self, content: VisualType) -> None:
        if repr(content) != repr(self.content):
            self.update(content, layout=False)
