"""The Kernels tab: the launches by name, class, scope or template, with their measured times."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from rlx_studio.compiler.layers.folded import RepeatedLaunch
from rlx_studio.ir.backend import Source
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.studies.roofline import Analysis
from rlx_studio.tui.state.compile_loop import Compiled
from rlx_studio.tui.state.selection import Subject
from rlx_studio.tui.widgets.note import Note
from rlx_studio.tui.widgets.row_list import STRETCH, Cells, Column, Row, RowList, aligned
from rlx_studio.tui.widgets.stack import Stack
from rlx_studio.views.layers import in_any_layer
from rlx_studio.views.tables.decisions import class_title
from rlx_studio.views.tables.kernels import (
    HEADINGS,
    TRAFFIC_NOTE,
    KernelRow,
    grouped_rows,
    kernel_cells,
    kernel_rows,
    why_slow,
)
from rlx_studio.views.tables.timing import kernel_total
from rlx_studio.views.text import counted, line

_ROOMY = 56
"""Below this width, the rates are left to the note."""
_GROUPINGS = ("kernel", "class", "scope", "template")


class KernelsTab(Stack):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("o", "order", "sort"),
        Binding("g", "group", "group"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.heading = Note(classes="heading")
        self.list = RowList()
        self.note = Note()
        self.kernels: list[KernelRow] = []
        self._grouping = _GROUPINGS[0]
        self._slowest_first = False
        self._compiled: Compiled | None = None
        self._sources: Sequence[Source] = ()
        self._measurement: Measurement | None = None
        self._analysis: Analysis | None = None

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.list, self.note)

    @property
    def stale(self) -> bool:
        return self._measurement is None

    def show(
        self,
        compiled: Compiled,
        sources: Sequence[Source],
        measurement: Measurement | None,
        analysis: Analysis | None,
    ) -> None:
        changed = compiled is not self._compiled or measurement is not self._measurement
        changed |= self._grouping == "template" and sources is not self._sources
        self._compiled, self._sources = compiled, sources
        self._measurement, self._analysis = measurement, analysis
        if changed:
            self._gather()
        self._explain()

    def on_resize(self) -> None:
        columns = STRETCH, Column(6), Column(8), Column(self._bar_width + 6), Column(7)
        self.list.set_columns(columns if self.size.width >= _ROOMY else columns[:-1])
        titles = [self._grouping, *HEADINGS[1:]]
        titles[3] = f"▾{titles[3]}" if self._slowest_first else titles[3]
        self.heading.show(aligned(self.list.columns, list(map(line, titles)), self.size.width - 1))

    @property
    def _bar_width(self) -> int:
        return max(3, self.size.width // 3 - 15)

    def action_order(self) -> None:
        self._slowest_first = not self._slowest_first
        self._gather()
        self.list.action_first()

    def action_group(self) -> None:
        self._grouping = _GROUPINGS[(_GROUPINGS.index(self._grouping) + 1) % len(_GROUPINGS)]
        self.kernels = []
        self._gather()

    def _gather(self) -> None:
        """Until there is a measurement, kernels that were timed before keep that time, dimmed."""
        earlier = {(row.name, len(row.launches)): row for row in self.kernels if self.stale}
        self.kernels = [
            row._replace(ms=old.ms, share=old.share)
            if (old := earlier.get((row.name, len(row.launches))))
            else row
            for row in (self._rows(self._compiled) if self._compiled else ())
        ]
        if self._slowest_first:
            self.kernels.sort(key=lambda row: -row.share)
        self._fill()

    @on(RowList.Moved)
    def _explain(self) -> None:
        measured, index = self._measurement, self.list.highlighted
        total = kernel_total(measured) if measured else Text("not measured yet", "dim")
        remark = "a launch counts under each class" if self._grouping == "class" else TRAFFIC_NOTE
        launches = self._compiled.compilation.folded.launch_count if self._compiled else 0
        lines = [
            Text.assemble(counted(launches, "launch", "launches"), ": ", total),
            Text(remark, "dim"),
        ]
        if self._analysis and index is not None and self._grouping == "kernel":
            lines.insert(0, why_slow(self.kernels[index], self._analysis))
        self.note.show(Text("\n").join(lines))

    def _rows(self, compiled: Compiled) -> list[KernelRow]:
        def labels(each: RepeatedLaunch) -> list[str]:
            match self._grouping:
                case "class":
                    return list(map(class_title, each.launch.classes)) or ["none"]
                case "scope":
                    return [in_any_layer(each.launch.scope) or "top level"]
            return [
                self._sources[each.indices[0]].template if self._sources else "not rendered yet"
            ]

        folded = compiled.compilation.folded
        if self._grouping == "kernel":
            return kernel_rows(folded, self._measurement, compiled.past)
        return grouped_rows(folded, self._measurement, compiled.past, labels)

    def _fill(self) -> None:
        self.on_resize()
        if self._compiled is None:
            return
        folded = self._compiled.compilation.folded
        largest = max((row.share for row in self.kernels), default=0)
        rows, namesakes = [], Counter[str]()
        for kernel in self.kernels:
            namesakes[kernel.name] += 1
            key, cells = (
                (kernel.name, namesakes[kernel.name]),
                partial(self._cells, kernel, largest),
            )
            rows.append(Row(key, cells, Subject.of_launches(kernel.launches, folded)))
        self.list.fill(rows)

    def _cells(self, kernel: KernelRow, largest_share: float) -> Cells:
        cells = kernel_cells(kernel, self._bar_width, largest_share)
        for figure in cells[2:] if self.stale else ():
            figure.stylize("dim")
        return cells
