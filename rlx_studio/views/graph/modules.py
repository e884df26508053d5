"""One box for a module that an exporter spelled out, such as a norm or a quantised linear."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rlx_studio.views.graph.boxes import Box, BoxKind
from rlx_studio.views.text import distinct, tallied

_FEWEST_OPS = 3


def gather_modules(boxes: Sequence[Box], modules: Mapping[int, tuple[str, str]]) -> Sequence[Box]:
    """`modules` has the scope and the name of each box that is an op of one.

    Its ops are gathered only at one depth, so that no path leaves a box and comes back to it.
    """
    if max(Counter(modules.values()).values(), default=0) < _FEWEST_OPS:
        return boxes
    import networkx as nx

    depths: dict[int, int] = {}
    inside: nx.Graph[int] = nx.Graph()
    for box in boxes:
        own = modules.get(box.id, box.id)
        steps = {x.source: modules.get(x.source) != own for x in box.inputs}
        depths[box.id] = max((depths[x] + step for x, step in steps.items()), default=0)
        inside.add_edges_from((x, box.id) for x in steps if depths[x] == depths[box.id])
    groups = [sorted(x) for x in nx.connected_components(inside) if len(x) >= _FEWEST_OPS]
    drawn_as = {x: group[-1] for group in groups for x in group}
    parts: dict[int, list[Box]] = {}
    for box in boxes:
        edges = (x._replace(source=drawn_as.get(x.source, x.source)) for x in box.inputs)
        parts.setdefault(drawn_as.get(box.id, box.id), []).append(box._replace(inputs=tuple(edges)))
    gathered = {id: _gathered(members) for id, members in parts.items()}
    order: nx.DiGraph[int] = nx.DiGraph()
    order.add_nodes_from(gathered)
    order.add_edges_from((x.source, box.id) for box in gathered.values() for x in box.inputs)
    return [gathered[id] for id in nx.lexicographical_topological_sort(order)]


def _gathered(members: Sequence[Box]) -> Box:
    """It has one edge from each source, which shows a tensor rather than its scale."""
    last = members[-1]
    edges = [x for box in members for x in box.inputs if x.source != last.id]
    fullest = {x.source: x for x in edges + sorted(edges, key=lambda edge: len(edge.type))}
    last = last._replace(inputs=tuple(fullest.values()))
    if not members[1:]:
        return last
    work = [box for box in members if box.kind is BoxKind.OP] or members
    return last._replace(
        kind=work[0].kind,
        origin=frozenset[int]().union(*(box.origin for box in members)),
        op=tallied(box.op for box in work),
        attributes="",
        holds=distinct(x for box in members for x in box.holds if x.startswith("weight ")),
    )
