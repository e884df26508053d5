"""The stages of a compilation, and its measurement, as rich renderables."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.ir.program import Program
from rlx_studio.ir.rendered import Source
from rlx_studio.lab.measurement import Measurement
from rlx_studio.sanitise import plain
from rlx_studio.views.layers import within_its_layer
from rlx_studio.views.tables import timing
from rlx_studio.views.tables.decisions import class_title, decision_table, status_counts
from rlx_studio.views.tables.kernels import (
    HEADINGS,
    TRAFFIC_NOTE,
    kernel_cells,
    kernel_rows,
    with_edits_marked,
)
from rlx_studio.views.tables.lifetimes import bytes_allocated, lifetimes
from rlx_studio.views.text import counted, line, size, tallied

_BAR_WIDTH = 10


def fusion_dump(compilation: Compilation) -> RenderableType:
    """Every decision, and the reason for each that did not fire."""
    table = decision_table(compilation.folded.repeated_decisions)
    log = (Text(plain(entry), "dim") for entry in compilation.log)
    return Group(*log, table, Text(fusion_totals(compilation), "bold"))


def fusion_totals(compilation: Compilation) -> str:
    launches = counted(compilation.folded.launch_count, "launch", "launches")
    return f"{status_counts(compilation.folded.repeated_decisions)} · {launches}"


def memory_dump(compilation: Compilation) -> RenderableType:
    """What each kind of buffer takes, then which temporaries share each allocation."""
    program = compilation.program
    counts = Counter(buffer.kind for buffer in program.buffers)
    held = bytes_allocated(program)
    unshared = sum(x.type.nbytes for x in program.buffers if x.slot is not None)
    kinds = _table("kind", _figures("buffers"), _figures("size"))
    for kind, nbytes in held.items():
        kinds.add_row(kind.value, str(counts[kind]), size(nbytes))
    kinds.add_row("total", str(counts.total()), size(sum(held.values())), style="bold")
    sharing = (
        f"\nThe temporaries share {counted(len(program.slots), 'allocation')}; "
        f"apart they would take {size(unshared)}."
    )
    return Group(kinds, Text(sharing), lifetimes(program), "", _slot_table(program))


def _slot_table(program: Program) -> Table:
    tenants: dict[int | None, list[str]] = defaultdict(list)
    for buffer in program.buffers:
        tenants[buffer.slot].append(within_its_layer(buffer.name))
    table = _table(_figures("slot"), _figures("size"), Column("holds in turn", overflow="fold"))
    for slot, nbytes in enumerate(program.slots):
        table.add_row(str(slot), size(nbytes), Text(plain(tallied(tenants[slot]))))
    return table


def kernel_table(
    compilation: Compilation,
    measurement: Measurement | None,
    past: int | None = None,
    sources: Sequence[Source] = (),
) -> RenderableType:
    """The launches by name: with their times if there are any, or else with their classes.

    GB/s is left out without `past`, the tokens in the caches: it decides what attention reads.
    """
    rows = with_edits_marked(kernel_rows(compilation.folded, measurement, past or 0), sources)
    name, runs = Column(HEADINGS[0], overflow="fold"), _figures(HEADINGS[1])
    if measurement is None or measurement.launch_ms is None:
        table = _table(name, runs, Column("classes", overflow="fold"))
        for row in rows:
            classes = ", ".join(map(class_title, row.classes))
            table.add_row(Text(plain(row.title)), f"×{len(row.launches)}", classes)
        return table
    shown = len(HEADINGS) - (past is None)
    table = _table(name, runs, *map(_figures, HEADINGS[2:shown]))
    largest = max((row.share for row in rows), default=0)
    for row in rows:
        table.add_row(Text(plain(row.title)), *kernel_cells(row, _BAR_WIDTH, largest)[1:shown])
    return table if past is None else Group(table, Text(TRAFFIC_NOTE, "dim"))


def summary(measurement: Measurement) -> RenderableType:
    """The step's time, what it is made of, its change and its error."""
    table = Table.grid(Column(style="dim"), Column(), padding=(0, 2))
    table.add_row("adapter", line(str(measurement.adapter)))
    if measurement.adapter.target.software:
        table.add_row("", Text(timing.SOFTWARE_NOTE, "yellow"))
    table.add_row("step", timing.step_time(measurement))
    if measurement.gpu_ms is not None:
        table.add_row(timing.device_word(measurement), timing.milliseconds(measurement.gpu_ms))
    table.add_row("kernels", timing.kernel_total(measurement))
    if noise := timing.noise_note(measurement.too_noisy):
        table.add_row("", Text(noise, "yellow"))
    if measurement.change:
        table.add_row("change", timing.change_in_time(measurement.change))
    if measurement.accuracy:
        for label, text in timing.accuracy_figures(measurement.accuracy).items():
            table.add_row(label, text.append(f" {timing.COST_NOTE}" * (label == "cost"), "dim"))
    return table


def _table(*columns: Column | str) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def _figures(heading: str) -> Column:
    return Column(heading, justify="right", no_wrap=True)
