"""The sites of a user's joins and cuts, and the names by which those call a graph's ops.

An op is named by its scope within its layer and its role, as `mlp/down_proj`, or by any tail of
that. Where several ops have one name, it means them all, and `#2` after it means the second.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.fusion.rule import Match, Move, Rule
from rlx_studio.compiler.fusion.sites import Site, site_at
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.pattern import ANY
from rlx_studio.ir.primitives import View
from rlx_studio.ir.regions import without_layer
from rlx_studio.profile.regrouping import KINDS, Regrouping

_RULES = {kind: Rule(kind, Move.MERGE, ANY) for kind in KINDS}


@lru_cache(GRAPH_CACHE_SIZE)
def op_names(graph: Graph) -> dict[int, str]:
    """The full name of each node that computes something."""
    return {
        node: f"{_name(graph[node])}#{number}" if nodes[1:] else _name(graph[node])
        for nodes in _namesakes(graph)
        for number, node in enumerate(nodes, start=1)
    }


def edges(graph: Graph) -> Iterator[tuple[int, int]]:
    """Each named op with one that reads it, directly or through views."""
    names = op_names(graph)
    for reader in sorted(names):
        for operand in dict.fromkeys(graph[reader].inputs):
            while isinstance(graph[operand].op, View):
                operand = graph[operand].inputs[0]
            if operand in names:
                yield operand, reader


def regrouping_sites(graph: Graph, request: Regrouping) -> Iterator[Site]:
    """One at each op with its last name. Each name before is the nearest such op before that, in
    the same layer or the one before."""
    *earlier, last = (_named(graph, name) for name in request.ops)
    reach = {x: before.span.start for before, here in pairwise(graph.regions) for x in here.span}
    for nodes in last:
        found, anchor = [nodes], graph[nodes[-1]]
        for places in reversed(earlier):
            near = (x for x in places if reach.get(anchor.id, 0) <= x[0] < found[-1][0])
            found.append(max(near, default=()))
            if not found[-1]:
                break
        else:
            match = Match(tuple(sorted({node for place in found for node in place})))
            yield site_at(graph, _RULES[request.kind], match, anchor.scope, request.role)


def _named(graph: Graph, name: str) -> list[tuple[int, ...]]:
    """For each place that has this name, the nodes that it means there."""
    names, tail = op_names(graph), f"/{name}"

    def is_meant(node: int) -> bool:
        return any(f"/{x}".endswith(tail) for x in (names[node], _name(graph[node])))

    return [meant for nodes in _namesakes(graph) if (meant := tuple(filter(is_meant, nodes)))]


@lru_cache(GRAPH_CACHE_SIZE)
def _namesakes(graph: Graph) -> list[list[int]]:
    places = defaultdict[tuple[str, str], list[int]](list)
    for node in graph.nodes:
        if node.inputs and not isinstance(node.op, View):
            places[node.scope, node.role].append(node.id)
    return list(places.values())


def _name(node: Node) -> str:
    """A comma would split a request's list."""
    return join_scope(without_layer(node.scope), node.role).replace(",", "_")
