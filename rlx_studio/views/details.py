"""All that is known of one box: its shapes, its kernels, and each merge that it was offered."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.views.boxes import Box, Kind
from rlx_studio.views.decisions import decision_table
from rlx_studio.views.text import distinct, plain


def box_details(box: Box, compilation: Compilation | None) -> RenderableType:
    launches = compilation.program.launches if compilation else ()
    kernels = distinct(plain(x.name) for x in launches if not box.origin.isdisjoint(x.origin))
    facts = {
        "op": [" ".join(filter(None, (box.members or box.op, box.attributes)))],
        "reads": [*(edge.type for edge in box.inputs), *box.shared],
        "holds": box.holds,
        "gives": [box.result],
        "runs in": () if box.kind is Kind.LAUNCH else kernels,
    }
    table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for heading, entries in facts.items():
        if any(entries):
            table.add_row(heading, Text(", ".join(entries)))
    if compilation is None:
        return table
    offers = [x for x in compilation.decisions if not box.origin.isdisjoint(x.origin)]
    return Group(table, "", decision_table(offers) if offers else "No class has a site here.")
