"""The Memory tab: every buffer with its size and its life, under the peak of the temporaries."""

from functools import partial

from rich.text import Text
from textual import on
from textual.app import ComposeResult

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.ir.program import BufferKind, Program
from rlx_studio.tui.state.selection import Subject
from rlx_studio.tui.widgets.note import Note
from rlx_studio.tui.widgets.row_list import STRETCH, Cells, Column, Row, RowList
from rlx_studio.tui.widgets.stack import Stack
from rlx_studio.views.tables.buffers import BufferRow, buffer_rows, describe_buffer, life_bar
from rlx_studio.views.tables.lifetimes import lifetimes
from rlx_studio.views.text import counted, line, size, times

_KINDS = (
    BufferKind.TEMPORARY,
    BufferKind.STATE,
    BufferKind.INPUT,
    BufferKind.OUTPUT,
    BufferKind.WEIGHT,
)


class MemoryTab(Stack):
    def __init__(self) -> None:
        super().__init__()
        self.peak = Note(classes="peak")
        self.list = RowList()
        self.note = Note()
        self._compilation: Compilation | None = None
        self._listed: Program | None = None
        self._buffers: dict[object, BufferRow] = {}

    def compose(self) -> ComposeResult:
        yield from (self.peak, self.list, self.note)

    def show(self, compilation: Compilation) -> None:
        self._compilation = compilation
        self.on_resize()

    def on_resize(self) -> None:
        """A tab that has only just been opened has no width yet."""
        if not (self._compilation and self.size.width):
            return
        self.list.set_columns((STRETCH, Column(5), Column(10), Column(self._bar_width + 1)))
        program = self._compilation.program
        self.peak.show(lifetimes(program, self.size.width // 2))
        if program is not self._listed:
            self._listed = program
            self._fill(self._compilation)

    @property
    def _bar_width(self) -> int:
        return max(8, self.size.width // 2 - 14)

    def _fill(self, compilation: Compilation) -> None:
        program, folded = compilation.program, compilation.folded
        self._buffers = {(x.name, x.first.kind, x.first.type): x for x in buffer_rows(program)}
        rows = []
        for kind in _KINDS:
            members = [
                Row(key, partial(self._cells, x), Subject.of_launches(x.launches, folded))
                for key, x in self._buffers.items()
                if x.first.kind is kind
            ]
            rows += [Row(None, [_heading(kind, program)]), *members] if members else []
        self.list.fill(rows)
        self._explain()

    def _cells(self, row: BufferRow) -> Cells:
        name, nbytes = line(f" {row.name}"), line(size(row.first.type.nbytes))
        return name, line(times(row.repeats), "cyan"), nbytes, life_bar(row, self._bar_width)

    @on(RowList.Moved)
    def _explain(self) -> None:
        if self._listed and self.list.row:
            self.note.show(describe_buffer(self._buffers[self.list.row.key], self._listed))


def _heading(kind: BufferKind, program: Program) -> Text:
    held = size(program.nbytes(kind))
    if kind is BufferKind.TEMPORARY:
        held = f"{size(sum(program.slots))} in {counted(len(program.slots), 'slot')}, not {held}"
    return Text.assemble((kind.value, "bold blue"), f"  {held}")
