"""From boxes of a picture to the joins and the cuts that a user can ask for there."""

from collections.abc import Iterable

from rlx_studio.compiler.compilation import Compilation
from rlx_studio.compiler.fusion.regrouping import edges, op_names
from rlx_studio.errors import StudioError
from rlx_studio.profile.regrouping import Regrouping
from rlx_studio.views.graph.boxes import Box, BoxKind


def join_of(boxes: Iterable[Box], compilation: Compilation) -> Regrouping:
    """One op of each box is enough, since a join brings along all that shares an op's launch.

    Where an edge links two of the boxes, it is the ops at its ends.
    """
    groups = [_ops(box, compilation) for box in boxes]
    if len(groups) < 2:
        raise StudioError("mark a box with x, then move to another, to join the two")
    home = {node: number for number, group in enumerate(groups) for node in group}
    linking = (x for x in edges(compilation.fused) if x[0] in home and x[1] in home)
    ends = {home[node]: node for a, b in linking if home[a] != home[b] for node in (a, b)}
    nodes = sorted({ends.get(number, group[0]) for number, group in enumerate(groups)})
    if len(nodes) < 2:
        raise StudioError("these boxes are one op already")
    return Regrouping("join", tuple(op_names(compilation.fused)[node] for node in nodes))


def cuts_in(box: Box, compilation: Compilation) -> list[Regrouping]:
    """One for each edge inside the box's launches, and for each branch beside the first."""
    names, own = op_names(compilation.fused), set(_ops(box, compilation))
    pairs: list[tuple[int, int]] = []
    for launch in (x for x in compilation.program.launches if not own.isdisjoint(x.nodes)):
        inside = [x for x in edges(compilation.fused) if set(x) <= set(launch.nodes)]
        readers = {reader for _, reader in inside}
        first, *branches = (x for x in launch.nodes if x in names and x not in readers)
        pairs += [*inside, *((first, branch) for branch in branches)]
    if not pairs:
        raise StudioError(f"{box.name} is alone in its launch, so there is no edge to cut")
    return list(dict.fromkeys(Regrouping("cut", (names[a], names[b])) for a, b in sorted(pairs)))


def _ops(box: Box, compilation: Compilation) -> list[int]:
    """Its ops in the fused graph, in the first layer that it stands for."""
    graph, nodes = compilation.fused, list[int]()
    if box.launches:
        nodes += compilation.program.launches[min(box.launches)].nodes
    elif box.kind is BoxKind.OP and box.origin:
        first = min(box.origin)
        made = [node for node in graph.nodes if first in node.origin]
        nodes += [x.id for x in made if x.role in box.parts] or [x.id for x in made]
    if not (ops := sorted(op_names(graph).keys() & nodes)):
        raise StudioError(f"{box.name} is no op that a launch computes")
    return ops
