"""The keys, and what the marks mean."""

from typing import ClassVar

from rich.table import Column, Table
from textual.binding import Binding, BindingType
from textual.widgets import Static

from rlx_studio.tui.dialogs import Dialog

_KEYS = {
    "1 2 3 4": "go to a pane; again for its next tab",
    "tab": "next pane",
    "arrows, hjkl": "move, which selects a class, a node or a kernel",
    "space": "toggle a class, fold a group, or change a field",
    "enter": "list a field's choices, or the presets",
    "/": "search the classes; escape clears",
    "u": "undo",
    "b": "pin this profile as the baseline, or unpin it",
    "r": "measure again",
    "e": "export the profile as a .rlx.toml",
    "s": "save the graph's current stage as an SVG",
    "q": "quit",
}
_MARKS = {
    "▸  ╔═╗": "belongs to the selection",
    "┏━┓": "the graph's cursor",
    "✓ ○ ✗ ! →": "fired, off, declined, blocked, superseded",
    "×30": "the same in 30 layers",
    "*": "changed: a profile from its source, a field from its default",
}


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q", "dismiss(None)")]

    def __init__(self) -> None:
        table = Table.grid(Column(style="bold", no_wrap=True), Column(), padding=(0, 2))
        for row in (*_KEYS.items(), ("", ""), *_MARKS.items()):
            table.add_row(*row)
        super().__init__("Help", "esc close", Static(table))
