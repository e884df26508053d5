"""The launches by name, with their measured times."""

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from rlx_studio.ir.program import Program
from rlx_studio.lab.measurement import Measurement
from rlx_studio.tui.note import Note
from rlx_studio.tui.rows import Row, Rows, aligned, fixed, stretch
from rlx_studio.tui.subject import Subject
from rlx_studio.views.kernels import HEADINGS, TRAFFIC_NOTE, KernelRow, kernel_cells, kernel_rows
from rlx_studio.views.text import line
from rlx_studio.views.timing import kernel_total

_ROOMY = 56
"""From this width on, the shares have bars."""
_BAR_WIDTH = 5


class KernelsTab(Vertical):
    def __init__(self, past: int) -> None:
        super().__init__()
        self.heading = Static(classes="heading")
        self.list = Rows()
        self.note = Note()
        self.kernels: list[KernelRow] = []
        self.stale = True
        self._past = past
        self._program: Program | None = None
        self._measurement: Measurement | None = None

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.list, self.note)

    def show(self, program: Program, measurement: Measurement | None) -> None:
        """Until there is a measurement, kernels that were timed before keep that time, dimmed."""
        if program is self._program and measurement is self._measurement:
            return
        self._program, self._measurement, self.stale = program, measurement, measurement is None
        earlier = {(row.name, len(row.launches)): row for row in self.kernels if self.stale}
        self.kernels = [
            row._replace(ms=old.ms, share=old.share)
            if (old := earlier.get((row.name, len(row.launches))))
            else row
            for row in kernel_rows(program, measurement, self._past)
        ]
        self._fill()
        total = kernel_total(measurement) if measurement else Text("not measured yet", "dim")
        self.note.show(Text.assemble("sum ", total, (f"\n{TRAFFIC_NOTE}", "dim")))

    def on_resize(self) -> None:
        self._fill()

    def _fill(self) -> None:
        bar_width = _BAR_WIDTH if self.size.width >= _ROOMY else 1
        self.list.columns = stretch(), fixed(5), fixed(8), fixed(bar_width + 5), fixed(6)
        self.heading.update(aligned(self.list.columns, [line(title) for title in HEADINGS]))
        largest = max((row.share for row in self.kernels), default=0)
        rows = []
        for index, kernel in enumerate(self.kernels):
            namesakes_before = sum(x.name == kernel.name for x in self.kernels[:index])
            cells = kernel_cells(kernel, bar_width, largest)
            for figure in cells[2:] if self.stale else ():
                figure.stylize("dim")
            rows.append(Row((kernel.name, namesakes_before), cells, Subject.of_kernel(kernel)))
        self.list.fill(rows)
