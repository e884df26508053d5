"""A matrix as a table: its cells, and under their numbers what each class gains."""

import io

from rich.console import Console, Group, RenderableType
from rich.terminal_theme import MONOKAI
from rich.text import Text

from rlx_studio.lab.matrix.cells import Cell, Gain
from rlx_studio.lab.matrix.study import Matrix
from rlx_studio.profile.registry import find_class
from rlx_studio.views.studies.cells import count, error, grid
from rlx_studio.views.tables.timing import SOFTWARE_NOTE, milliseconds
from rlx_studio.views.text import line

_MARKS = {"no measurable change": "≈", "the same program": "=", "no site": "", "failed": "failed"}
_STYLES = {"pays": "bold green", "costs": "bold red", "failed": "red"}
_LEGEND = (
    "A gain is a share of the step without it: + pays, − costs, ≈ no measurable change, = the same"
    " program, blank no site. The intervals of one cell hold together, at 99%."
)
_CELLS_ACROSS = 8
_PAGE_WIDTH = 160


def matrix_table(matrix: Matrix) -> RenderableType:
    cells = dict(enumerate(matrix.cells, start=1))
    rows = (
        (str(number), x.model, x.shape, x.adapter, _step(x), count(x.launches), error(x.error))
        for number, x in cells.items()
    )
    headings = "cell", "model", "shape", "adapter", "step", "launches", "error"
    parts: list[RenderableType] = [grid(headings, rows, range(4, 7))]
    if any(cell.gains for cell in matrix.cells):
        for start in range(0, len(cells), _CELLS_ACROSS):
            parts += "", _gains(dict(list(cells.items())[start : start + _CELLS_ACROSS]))
        parts.append(Text(_LEGEND, "dim"))
    if any(x.adapter.endswith(", software)") for x in matrix.cells):
        parts.append(Text(SOFTWARE_NOTE, "dim"))
    for number, cell in cells.items():
        causes = [
            cell.failure,
            *(f"{_name(x.class_id)}: {x.failure}" for x in cell.gains if x.failure),
        ]
        parts += (Text(f"Cell {number} failed: {cause}", "red") for cause in causes if cause)
    return Group(*parts)


def matrix_page(matrix: Matrix) -> str:
    console = Console(file=io.StringIO(), record=True, width=_PAGE_WIDTH)
    console.print(line(f"RLX Studio: a matrix of {matrix.study}", "bold"), "", matrix_table(matrix))
    return console.export_html(theme=MONOKAI)


def _step(cell: Cell) -> Text:
    if cell.step_ms is None:
        return line(cell.status, _STYLES.get(cell.status, "yellow"))
    return line(milliseconds(cell.step_ms) + (" (estimate)" if cell.estimated else ""))


def _gains(cells: dict[int, Cell]) -> RenderableType:
    columns = [({x.class_id: x for x in cell.gains}, cell) for cell in cells.values()]
    classes = sorted({class_id for gains, _ in columns for class_id in gains}, key=_name)
    rows = (
        [line(_name(x)), *(_mark(gains.get(x), cell) for gains, cell in columns)] for x in classes
    )
    return grid(("gain in cell", *map(str, cells)), rows, range(1, len(cells) + 1))


def _name(class_id: str | None) -> str:
    return find_class(class_id).label if class_id else "the tuned profile"


def _mark(gain: Gain | None, cell: Cell) -> Text:
    if gain is None:
        return line("") if cell.status == "done" else _step(cell)
    mark = _MARKS.get(gain.verdict, f"{gain.share or 0:+.1%}")
    return line(mark.replace("-", "−"), _STYLES.get(gain.verdict, "dim"))
