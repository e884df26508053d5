"""The themes. Each serves both Textual's widgets and the named colours that `views` uses."""

from typing import NamedTuple

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

STALE_OPACITY = 0.55


class Palette(NamedTuple):
    name: str
    background: str
    surface: str
    panel: str
    foreground: str
    red: str
    green: str
    yellow: str
    blue: str
    magenta: str
    cyan: str

    @property
    def theme(self) -> Theme:
        return Theme(
            self.name,
            primary=self.blue,
            secondary=self.cyan,
            accent=self.yellow,
            warning=self.yellow,
            error=self.red,
            success=self.green,
            foreground=self.foreground,
            background=self.background,
            surface=self.surface,
            panel=self.panel,
            dark=Color.parse(self.background).brightness < 0.5,
        )

    @property
    def ansi(self) -> TerminalTheme:
        hues = self.red, self.green, self.yellow, self.blue, self.magenta, self.cyan
        colours = [Color.parse(colour).rgb for colour in ("#6b7686", *hues, self.foreground)]
        return TerminalTheme(Color.parse(self.background).rgb, colours[-1], colours)


DARK = Palette(
    "studio",
    *("#12161d", "#1a202a", "#222a37", "#d5dbe5"),
    *("#f2777a", "#7fd19a", "#eec170", "#74aef5", "#b99af0", "#6fd0d8"),
)
LIGHT = Palette(
    "studio-light",
    *("#fbfcfd", "#f0f3f7", "#e3e8ef", "#1f2933"),
    *("#c0282d", "#14753f", "#8f5c00", "#1c5fc2", "#7a3fc4", "#0a6e7a"),
)
