"""One palette, for Textual's widgets and for the named colours that `views` uses."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

_BACKGROUND, _FOREGROUND = "#12161d", "#d5dbe5"
_RED, _GREEN, _YELLOW = "#f2777a", "#7fd19a", "#eec170"
_BLUE, _MAGENTA, _CYAN = "#74aef5", "#b99af0", "#6fd0d8"

STALE_OPACITY = 0.55

THEME = Theme(
    "studio",
    primary=_BLUE,
    secondary=_CYAN,
    accent=_YELLOW,
    warning=_YELLOW,
    error=_RED,
    success=_GREEN,
    foreground=_FOREGROUND,
    background=_BACKGROUND,
    surface="#1a202a",
    panel="#222a37",
)

ANSI_COLOURS = TerminalTheme(
    Color.parse(_BACKGROUND).rgb,
    Color.parse(_FOREGROUND).rgb,
    [
        Color.parse(colour).rgb
        for colour in ("#6b7686", _RED, _GREEN, _YELLOW, _BLUE, _MAGENTA, _CYAN, _FOREGROUND)
    ],
)
