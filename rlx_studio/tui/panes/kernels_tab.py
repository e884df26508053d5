"""The Kernels tab: the launches by name, class, scope or template, with their measured times."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from rlx_studio.compiler.layers.folded import RepeatedLaunch
from rlx_studio.ir.backend import Source
from rlx_studio.lab.measurement import Measurement
from rlx_studio.lab.studies.roofline import Analysis
from rlx_studio.lab.timing.kernel_times import KernelTime, labels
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
    with_edits_marked,
)
from rlx_studio.views.tables.timing import kernel_total
from rlx_studio.views.text import counted, figure, line, wrapped_name

_SHARE_WIDTH, _RATE_WIDTH, _LEAST_BAR, _LEAST_NAME = 6, 7, 3, 8
_CRAMPED = 24
"""With less room than this for a name and a bar, a name that needs it gets all of it."""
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
        self._compares = False
        """Once there is a column for the baseline's times it stays, so that rows keep still."""
        self._bar_width = _LEAST_BAR
        self._compiled: Compiled | None = None
        self._sources: Sequence[Source] = ()
        self._measurement: Measurement | None = None
        self._analysis: Analysis | None = None

    def compose(self) -> ComposeResult:
        yield from (self.heading, self.list, self.note)

    @property
    def stale(self) -> bool:
        return self._measurement is None

    @property
    def current(self) -> KernelRow | None:
        index = self.list.highlighted
        return self.kernels[index] if index is not None and index < len(self.kernels) else None

    def show(
        self,
        compiled: Compiled,
        sources: Sequence[Source],
        measurement: Measurement | None,
        analysis: Analysis | None,
    ) -> None:
        changed = compiled is not self._compiled or measurement is not self._measurement
        changed |= sources is not self._sources and (
            self._grouping == "template" or bool(compiled.compilation.profile.kernel_edits)
        )
        self._compiled, self._sources = compiled, sources
        self._measurement, self._analysis = measurement, analysis
        if changed:
            self._gather()
        self._explain()

    def on_resize(self) -> None:
        self._fill()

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
        measured, kernel = self._measurement, self.current
        total = kernel_total(measured) if measured else Text("not measured yet", "dim")
        remark = "a launch counts under each class" if self._grouping == "class" else TRAFFIC_NOTE
        launches = self._compiled.compilation.folded.launch_count if self._compiled else 0
        lines = [
            Text.assemble(counted(launches, "launch", "launches"), ": ", total),
            Text(remark, "dim"),
        ]
        if self._analysis and kernel and self._grouping == "kernel":
            lines.insert(0, why_slow(kernel, self._analysis))
        self.note.show(Text("\n").join(lines))

    def _rows(self, compiled: Compiled) -> list[KernelRow]:
        def groups(each: RepeatedLaunch) -> list[str]:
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
            rows = kernel_rows(folded, self._measurement, compiled.past)
            edits = compiled.compilation.profile.kernel_edits
            return with_edits_marked(rows, self._sources) if edits else rows
        return grouped_rows(folded, self._measurement, compiled.past, groups)

    def _fill(self) -> None:
        name_width = self._lay_out_columns()
        if self._compiled is None:
            return
        folded = self._compiled.compilation.folded
        largest = max((row.share for row in self.kernels), default=0)
        in_turn = sorted((kernel.launches[0], kernel.name) for kernel in self.kernels)
        keys = dict(zip(in_turn, labels(name for _, name in in_turn), strict=True))
        rows = []
        for kernel in self.kernels:
            label = keys[kernel.launches[0], kernel.name]
            head, *rest = _in_lines(kernel.title, name_width)
            cells = partial(self._cells, kernel, label, head, largest)
            subject = Subject.of_launches(kernel.launches, folded)
            rows.append(Row(label, cells, subject, line("".join(rest)) if rest else None))
        gone = (x for x in self._before.items() if x[0] not in keys.values())
        self.list.fill([*rows, *starmap(_gone, gone)])

    @property
    def _before(self) -> Mapping[str, KernelTime]:
        measured = self._measurement if self._grouping == "kernel" else None
        return (measured and measured.before) or {}

    def _lay_out_columns(self) -> int:
        """Names get their room before the rates and the bars do. Returns how much that is."""
        self._compares |= bool(self._before)
        widths = {HEADINGS[1]: 6, HEADINGS[2]: 8} | ({"was": 8} if self._compares else {})
        room = self.size.width - 2 - sum(widths.values()) - _SHARE_WIDTH
        spare = room - _LEAST_BAR - max((len(x.title) for x in self.kernels), default=0)
        rates = {HEADINGS[4]: _RATE_WIDTH} if spare >= _RATE_WIDTH else {}
        spare -= sum(rates.values())
        self._bar_width = _LEAST_BAR + max(0, min(spare, self.size.width // 3 - 18))
        if spare < 0 and room < _CRAMPED:
            self._bar_width = 0
        share = f"▾{HEADINGS[3]}" if self._slowest_first else HEADINGS[3]
        widths |= {share: self._bar_width + _SHARE_WIDTH} | rates
        self.list.set_columns((STRETCH, *map(Column, widths.values())))
        titles = list(map(line, (self._grouping, *widths)))
        self.heading.show(aligned(self.list.columns, titles, self.size.width - 1))
        return max(room - self._bar_width - sum(rates.values()), _LEAST_NAME)

    def _cells(self, kernel: KernelRow, label: str, name: str, largest_share: float) -> Cells:
        _, runs, each, *others = kernel_cells(kernel, self._bar_width, largest_share)
        for cell in (each, *others) if self.stale else ():
            cell.stylize("dim")
        was = _was(self._before.get(label)) if self._before else Text()
        return line(name), runs, each, *([was] if self._compares else ()), *others


def _in_lines(name: str, width: int) -> list[str]:
    """A line may end in a `+` beyond the width that it was wrapped to."""
    return [name] if len(name) <= width else wrapped_name(name, width - 1)


def _was(time: KernelTime | None) -> Text:
    if time is None:
        return line("new", "cyan")
    return line("-" if time.ms is None else figure(1000 * time.ms), "dim")


def _gone(label: str, time: KernelTime) -> Row:
    """A kernel that only the baseline has."""
    name, runs = line(label, "dim strike"), line(f"×{time.runs}", "dim")
    return Row(None, (name, runs, line("gone", "cyan"), _was(time), Text(), Text()))
