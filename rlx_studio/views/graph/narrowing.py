"""Less of a picture: a scope alone, a box's neighbourhood, or some scopes closed."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from rlx_studio.errors import StudioError, unknown
from rlx_studio.ir.graph import join_scope
from rlx_studio.views.graph.boxes import Box, BoxKind, Picture
from rlx_studio.views.text import counted, distinct

if TYPE_CHECKING:
    import networkx as nx


def is_within(scope: str, outer: str) -> bool:
    return f"{scope}/".startswith(f"{outer}/")


def only_scope(picture: Picture, scope: str) -> Picture:
    """A block that is one box at this stage counts as a scope too."""
    paths = {box.id: join_scope(box.scope, box.name) for box in picture.boxes}
    inside = {box for box, path in paths.items() if is_within(path, scope.strip("/"))}
    if not inside:
        raise unknown("scope", scope, distinct(box.scope for box in picture.boxes if box.scope))
    return only(picture, inside)


def neighbourhood(picture: Picture, centre: Box, edges: int = 2) -> Picture:
    import networkx as nx

    return only(picture, nx.ego_graph(_network(picture.boxes), centre.id, edges, undirected=True))


def with_closed(picture: Picture, scopes: Iterable[str]) -> Picture:
    """Each of these scopes as a single box."""
    for scope in sorted(scopes, key=len):
        if members := [box for box in picture.boxes if is_within(box.scope, scope)]:
            picture = _close(picture, scope, members)
    return picture


def only(picture: Picture, kept: Collection[int]) -> Picture:
    """What a box reads from outside is named in it, in place of an edge."""
    names = {box.id: box.name for box in picture.boxes}

    def cut_loose(box: Box) -> Box:
        outside = (names[edge.source] for edge in box.inputs if edge.source not in kept)
        inputs = tuple(edge for edge in box.inputs if edge.source in kept)
        return box._replace(inputs=inputs, shared=distinct((*box.shared, *outside)))

    return picture._replace(boxes=tuple(cut_loose(box) for box in picture.boxes if box.id in kept))


def _network(boxes: Iterable[Box]) -> "nx.DiGraph[int]":
    """networkx is slow to import, and no picture needs it until it is narrowed."""
    import networkx as nx

    network: nx.DiGraph[int] = nx.DiGraph()
    for box in boxes:
        network.add_node(box.id)
        network.add_edges_from((edge.source, box.id) for edge in box.inputs)
    return network


def _close(picture: Picture, scope: str, members: list[Box]) -> Picture:
    import networkx as nx

    inside, last = {box.id for box in members}, members[-1]
    closed = Box(
        last.id,
        BoxKind.SCOPE,
        f"+ {scope.rpartition('/')[2]}",
        scope,
        frozenset(node for box in members for node in box.origin),
        tuple(edge for box in members for edge in box.inputs if edge.source not in inside),
        op=counted(len(members), "box", "boxes"),
        result=last.result,
        launches=tuple(index for box in members for index in box.launches),
        shared=distinct(name for box in members for name in box.shared),
    )

    def rewired(box: Box) -> Box:
        edges = (x._replace(source=last.id) if x.source in inside else x for x in box.inputs)
        return box._replace(inputs=tuple(edges))

    boxes = {box.id: rewired(box) for box in picture.boxes if box.id not in inside}
    boxes[last.id] = closed
    places = {box.id: place for place, box in enumerate(picture.boxes)}
    try:
        order = list(nx.lexicographical_topological_sort(_network(boxes.values()), places.get))
    except nx.NetworkXUnfeasible:
        raise StudioError(f"{scope} cannot be closed: a path leaves it and comes back") from None
    return picture._replace(boxes=tuple(boxes[id] for id in order))
