"""A measured value beside its target."""

from collections.abc import Iterable
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    target: float | None = None
    at_most: bool = True
    """Whether the target is a ceiling, or a floor."""
    beside: str = ""
    """What to read it with: a peer's figure, or the worst case."""

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        return self.value <= self.target if self.at_most else self.value >= self.target


def print_table(figures: Iterable[Figure]) -> None:
    """As Markdown, so that it can go into the docs as it is."""
    numbers = (Column(title, justify="right") for title in ("Measured", "Target"))
    table = Table("What", *numbers, "Met", "Beside", box=box.MARKDOWN)
    for figure in figures:
        target = verdict = ""
        if figure.target is not None:
            target = f"{'≤' if figure.at_most else '≥'} {_quantity(figure.target, figure.unit)}"
            verdict = "yes" if figure.met else "no"
        cells = figure.what, _quantity(figure.value, figure.unit), target, verdict, figure.beside
        table.add_row(*map(Text, cells))
    Console(width=240).print(table)


def _quantity(value: float, unit: str) -> str:
    number = f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"
    return f"{number}{' ' * unit[:1].isalpha()}{unit}"
