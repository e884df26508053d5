"""Applies rules to a graph, once for each distinct layer.

A region is a run of nodes under one top-level scope. When a region and both of its neighbours
repeat earlier ones, the earlier matches are shifted along and no rule is invoked.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from rlx_studio.compiler.fusion.rule import Match, Rule
from rlx_studio.compiler.passes import GRAPHS_KEPT
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.leaves import Input, Param, State


class Site(NamedTuple):
    rule: Rule
    match: Match
    scope: str
    role: str
    members: tuple[str, ...]
    origin: tuple[int, ...]

    @property
    def key(self) -> str:
        return join_scope(self.scope, self.role)


class _Found(NamedTuple):
    priority: int
    anchor: int
    match: Match


@lru_cache(32 * GRAPHS_KEPT)
def find_sites(graph: Graph, rules: tuple[Rule, ...]) -> tuple[Site, ...]:
    """Every site, in the order of the rules and then of the graph."""
    sites, seen = [], Counter[Hashable]()
    for priority, anchor, match in sorted(_search(graph, rules), key=lambda found: found[:2]):
        rule, node = rules[priority], graph[anchor]
        seen[rule.class_id, node.scope, node.role] += 1
        count = seen[rule.class_id, node.scope, node.role]
        role = node.role if count == 1 else f"{node.role}#{count}"
        members = [graph[member] for member in match.nodes]
        origin = tuple(sorted({hir for member in members for hir in member.origin}))
        titles = tuple(member.title for member in members)
        sites.append(Site(rule, match, node.scope, role, titles, origin))
    return tuple(sites)


def _search(graph: Graph, rules: tuple[Rule, ...]) -> Iterator[_Found]:
    regions, shapes, shared = _regions(graph)
    known: dict[tuple[int, ...], tuple[int, list[_Found]]] = {}
    for index, region in enumerate(regions):
        key = tuple(shapes[index : index + 3])
        if key in known:
            start, matches = known[key]
            yield from (_shifted(found, region.start - start, shared) for found in matches)
            continue
        by_kind = defaultdict(list)
        for node in graph.nodes[region.start : region.stop]:
            by_kind[type(node.op)].append(node)
        matches = [
            _Found(priority, node.id, match)
            for priority, rule in enumerate(rules)
            for kind, nodes in by_kind.items()
            if issubclass(kind, rule.anchors)
            for node in nodes
            if (match := rule.find(graph, node))
        ]
        nearby = regions[max(index - 1, 0) : index + 2]
        window = range(nearby[0].start, nearby[-1].stop)
        if all(_within(found.match, window, shared) for found in matches):
            known[key] = region.start, matches
        yield from matches


def _within(match: Match, window: range, shared: frozenset[int]) -> bool:
    members = all(node in window and node not in shared for node in match.nodes)
    return members and all(node in window or node in shared for node in match.operands)


def _shifted(found: _Found, distance: int, shared: frozenset[int]) -> _Found:
    moved = found.match._replace(
        nodes=tuple(node + distance for node in found.match.nodes),
        operands=tuple(x if x in shared else x + distance for x in found.match.operands),
    )
    return _Found(found.priority, found.anchor + distance, moved)


@lru_cache(GRAPHS_KEPT)
def _regions(graph: Graph) -> tuple[list[range], list[int], frozenset[int]]:
    """The regions; a number for each distinct structure, padded at both ends; and the nodes,
    such as RoPE tables, that are read from further away than the next region."""
    runs = (list(run) for _, run in groupby(graph.nodes, lambda node: node.scope.split("/")[0]))
    regions = [range(run[0].id, run[-1].id + 1) for run in runs]
    shared = frozenset(
        node
        for region, following in pairwise(regions)
        for node in region
        if graph.readers[node] and graph.readers[node][-1] >= following.stop
    )

    def structure(node: Node) -> Hashable:
        op = type(node.op) if isinstance(node.op, Param | State | Input) else node.op
        inputs = tuple(x if x in shared else x - node.id for x in node.inputs)
        reach = len(graph.readers[node.id]), node.id in shared, node.id in graph.outputs
        held = node.op.weight.format if isinstance(node.op, Param) else None
        return op, node.type, node.name, held, bool(node.part_of), inputs, reach

    numbers: dict[Hashable, int] = {}
    structures = (tuple(map(structure, graph.nodes[r.start : r.stop])) for r in regions)
    return regions, [-1, *(numbers.setdefault(s, len(numbers)) for s in structures), -1], shared
