"""What the tables of studies share."""

from collections.abc import Iterable, Sequence

from rich.table import Column, Table
from rich.text import Text

from rlx_studio.ir.backend import Adapter
from rlx_studio.views.tables.timing import SOFTWARE_NOTE
from rlx_studio.views.text import figure, line, size


def grid(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], figures: range) -> Table:
    """The columns in `figures` are aligned to the right."""
    columns = (
        Column(heading, justify="right" if place in figures else "left")
        for place, heading in enumerate(headings)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else line(cell) for cell in row))
    return table


def measured_on(adapter: Adapter) -> Text:
    return line(f"{adapter}{f' · {SOFTWARE_NOTE}' * adapter.target.software}", "dim")


def signed_size(nbytes: int) -> str:
    return "−" * (nbytes < 0) + size(abs(nbytes))


def gain(gain_ms: float, low_ms: float, high_ms: float) -> Text:
    interval = (f" ({figure(low_ms, '+')} to {figure(high_ms, '+')} ms)", "dim")
    if low_ms <= 0 <= high_ms:
        return Text.assemble("no measurable change", interval)
    style = "bold green" if gain_ms > 0 else "bold red"
    return Text.assemble((f"{figure(gain_ms, '+')} ms", style), interval)


def count(number: int | None) -> str:
    return "-" if number is None else str(number).replace("-", "−")


def error(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}"
