"""All that is known of one box: its shapes, its kernels, and how it stands to each neighbour."""

from collections.abc import Iterator

from rich.table import Column, Table
from rich.text import Text

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.decision import Decision, Status
from rlx_studio.compiler.layers.folded import RepeatedDecision
from rlx_studio.ir.program import Launch
from rlx_studio.sanitise import plain
from rlx_studio.views.graph.boxes import Box, BoxKind, Picture
from rlx_studio.views.tables.decisions import class_title
from rlx_studio.views.text import distinct


def box_details(box: Box, picture: Picture, compilation: Compilation | None) -> Table:
    launches = launches_of(box, compilation) if compilation else []
    facts = {
        "op": [" ".join(filter(None, (box.members or box.op, box.attributes)))],
        "reads": [*(edge.type for edge in box.inputs), *box.shared],
        "holds": box.holds,
        "gives": [box.result],
        "runs in": () if box.kind is BoxKind.LAUNCH else distinct(plain(x.name) for x in launches),
    }
    table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for heading, entries in facts.items():
        if any(entries):
            table.add_row(heading, Text(", ".join(entries)))
    if compilation and launches:
        sites = sites_of(box, compilation)
        for heading, other in _neighbours(box, picture):
            shared = [x for x in launches_of(other, compilation) if x in launches]
            why = _standing(bool(shared), [x.decision for x in sites if other.takes_part_in(x)])
            table.add_row(heading, Text.assemble((other.name, "bold"), ": ", why))
    return table


def sites_of(box: Box, compilation: Compilation) -> list[RepeatedDecision]:
    """Layer by layer, since a box may have a part in only some copies of a site."""
    near = (x for x in compilation.decisions if not box.origin.isdisjoint(x.origin))
    return list(filter(box.takes_part_in, map(RepeatedDecision, near)))


def _neighbours(box: Box, picture: Picture) -> Iterator[tuple[str, Box]]:
    for other in picture.boxes:
        if other.kind not in (BoxKind.INPUT, BoxKind.OUTPUT) and (
            box.reads(other) or other.reads(box)
        ):
            yield "from" if box.reads(other) else "to", other


def launches_of(box: Box, compilation: Compilation) -> list[Launch]:
    """A block may run in several. Its parts are told apart by role, unless fusion renamed them."""
    launches, graph = compilation.program.launches, compilation.fused
    if box.launches or box.kind in (BoxKind.INPUT, BoxKind.OUTPUT):
        return [launches[index] for index in box.launches]
    nodes = {node.id for node in graph.nodes if not box.origin.isdisjoint(node.origin)}
    named = {node for node in nodes if graph[node].role in box.parts} or nodes
    return [launch for launch in launches if not named.isdisjoint(launch.nodes)]


def _standing(together: bool, common: list[Decision]) -> Text:
    """`common` are the sites that both boxes are part of."""
    if together:
        by = distinct(class_title(x.class_id) for x in common if x.status is Status.FIRED)
        return Text.assemble(("in one launch", "green"), f", by {', '.join(by)}" if by else "")
    unfired = (x for x in common if x.status is not Status.FIRED)
    why = distinct(f"{class_title(x.class_id)} is {x.status}" for x in unfired)
    return Text.assemble(("apart", "yellow"), "; ", ", ".join(why) or "no class joins them")
