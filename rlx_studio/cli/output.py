"""Terminal and CSV output. Results go to standard output, and the rest to standard error."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlx_studio.errors import StudioError
from rlx_studio.files import write_whole
from rlx_studio.sanitise import plain, without_controls

if TYPE_CHECKING:
    from rich.console import RenderableType

    from rlx_studio.models.model import Model

_UNBOUNDED = 10_000


def note(*messages: object) -> None:
    for message in messages:
        print(without_controls(str(message)), file=sys.stderr, flush=True)


def print_text(text: str, end: str = "\n") -> None:
    """Text that a model or a file has a hand in. A pipe gets it exactly; a terminal obeys none."""
    print(without_controls(text) if sys.stdout.isatty() else text, end=end)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def require_writable(*paths: Path | None) -> None:
    """For a command that would otherwise find out only after minutes of work."""
    for path in filter(None, paths):
        if path.is_dir():
            raise StudioError(f"cannot write {path}: it is a folder")
        if not path.exists() and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise StudioError(f"cannot write {path}: {path.parent} is not a writable folder")


def write_csv(path: Path | None, rows: Sequence[Mapping[str, object]]) -> None:
    if path is None:
        return
    text = io.StringIO()
    headings = [list(row) for row in rows[:1]]
    csv.writer(text).writerows([*headings, *(map(_inert, row.values()) for row in rows)])
    write_whole(path, text.getvalue())


def _inert(cell: object) -> object:
    """A spreadsheet would run a model's name that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return f"'{plain(cell)}" if cell.startswith(tuple("=+-@")) else plain(cell)


def display(*renderables: "RenderableType") -> None:
    """Fit a terminal, but never cut or wrap a line that goes to a pipe."""
    from rich.console import Console
    from rich.segment import Segments

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNBOUNDED
    with console.capture() as captured:
        for renderable in renderables:
            runs = console.render(renderable)
            console.print(Segments(x._replace(text=without_controls(x.text)) for x in runs))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> "RenderableType":
    """Only the last column wraps."""
    from rich.table import Column, Table

    columns = (Column(heading, no_wrap=heading != headings[-1]) for heading in headings)
    result = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        result.add_row(*row)
    return result


def announce_file(out: Path, as_json: bool, **fields: str) -> None:
    if as_json:
        print_json({"out": str(out), **fields})
    else:
        print(f"Wrote {out}.")


def note_random_weights(model: "Model") -> None:
    if model.random_weights:
        note(f"{model.name} ran on seeded random weights, not on a checkpoint's.")
