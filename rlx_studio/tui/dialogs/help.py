"""The help dialog: the keys, and what the marks mean."""

import textwrap
from collections.abc import Iterator
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.strip import Strip

from rlx_studio.tui.dialogs.base import Dialog
from rlx_studio.tui.keys import COMMANDS
from rlx_studio.tui.widgets.line_view import Lines

_KEYS_WIDTH, _MEANING_WIDTH = 15, 58

_SECTIONS = {
    "Anywhere": {
        "1 2 3 4, tab": "go to a pane; its number again for its next tab",
        "arrows, hjkl": "move, which selects a class, a node or a kernel",
        **{command.key: command.tooltip for command in COMMANDS},
        "ctrl+p": "find any of these by name",
    },
    "Classes": {
        "space, p": "toggle a class; toggle it in this phase only",
        "enter": "all about it, with each site",
        "A": "apply the change that the reason under the list proposes",
        "x": "open its exemplar, a small graph on which it fires",
    },
    "Profile": {"space, ← →": "step a field", "enter": "choose or type a value, or a preset"},
    "Graph": {
        "[ ]": "follow an edge up or down",
        "enter": "a box's shapes, kernels, and why it did or did not fuse",
        "space": "close or open its scope",
        "f": "only its neighbours, or all again",
        "- +": "give a box's weights the next smaller or larger format",
        "x, J": "mark a box; join the marked boxes and this one in one launch",
        "C": "cut this box's launch at an edge",
        "n N": "next or previous match",
    },
    "Kernels": {"o": "slowest first, or as they run", "g": "group by class, scope or template"},
    "Fusion dump": {
        "A": "apply the change that this site's reason proposes",
        "space": "toggle the class at this site only",
        "enter": "its reason in full",
        "f": "only the declined, the blocked, … or all again",
    },
    "Mouse": {
        "click": "select; flip a switch; follow a wire; go to a tab",
        "double click": "as enter",
    },
    "Marks": {
        "▸  ╔═╗": "belongs to the selection",
        "┏━┓": "the graph's cursor",
        "✓ ○ ✗ ! → ?": "fired, off, declined, blocked, superseded, missed",
        "† ≈": "a substitute; lossy",
        "new  ✗  12%": "on a box: changed by the last edit; declined; its share of the time",
        "✎  ●": "an edited kernel; a box that is marked for a join",
        "×30": "the same in 30 layers",
        "*": "changed from its source or default; switched by site or phase",
    },
}


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,enter,q", "dismiss(None)")]
    BLANK = True
    """It hides the screen behind it, so its own lines need no styling."""

    def __init__(self) -> None:
        super().__init__("Help", "esc close", HelpText())


class HelpText(Lines[int]):
    """A `Static` would wrap all of it three times, and paint the lines that are out of sight."""

    def __init__(self) -> None:
        super().__init__()
        self.lines = list(_lines())
        self.set_content_size(Size(0, len(self.lines)))

    def look(self, y: int) -> int:
        return y

    def paint(self, look: int, width: int) -> Strip:
        text = self.lines[look] if look < len(self.lines) else Text()
        return self.strip_of(text, self.visual_style.rich_style, width)


def _lines() -> Iterator[Text]:
    """They fit a screen of 80 columns."""
    for section, entries in _SECTIONS.items():
        yield Text(section, "bold blue")
        for keys, meaning in entries.items():
            first, *rest = textwrap.wrap(meaning, _MEANING_WIDTH)
            yield Text.assemble((f" {keys}".ljust(_KEYS_WIDTH), "bold"), first)
            yield from (Text(" " * _KEYS_WIDTH + more) for more in rest)
