"""Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType

_UNBOUNDED = 10_000


def note(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def display(*renderables: "RenderableType") -> None:
    """Fit a terminal, but never cut or wrap a line that goes to a pipe."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNBOUNDED
    with console.capture() as captured:
        for renderable in renderables:
            console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> "RenderableType":
    """Only the last column wraps."""
    from rich.table import Column, Table

    columns = (Column(heading, no_wrap=heading != headings[-1]) for heading in headings)
    result = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        result.add_row(*row)
    return result
