"""Applies rules to a graph, once for each distinct layer.

A region is a run of nodes under one top-level scope. When a region and both of its neighbours
repeat earlier ones, the earlier matches are shifted along and no rule is invoked.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import accumulate, groupby, pairwise, starmap
from operator import itemgetter
from typing import NamedTuple

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.fusion.rule import Match, Rule
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.leaves import Input, Param, State

_NAMED = Param | State | Input


class Site(NamedTuple):
    rule: Rule
    match: Match
    scope: str
    role: str
    members: tuple[str, ...]
    origin: tuple[int, ...]
    key: str
    """Its scope and role, as a profile names it."""


class _Found(NamedTuple):
    priority: int
    anchor: int
    match: Match
    titles: tuple[str, ...]


@lru_cache(32 * GRAPH_CACHE_SIZE)
def find_sites(graph: Graph, rules: tuple[Rule, ...]) -> tuple[Site, ...]:
    """Every site, in the order of the rules and then of the graph."""
    nodes, sites = graph.nodes, []
    seen: dict[Hashable, int] = {}
    found = (*_search(graph, rules), *_at_outputs(graph, rules))
    for priority, anchor, match, titles in sorted(found, key=itemgetter(0, 1)):
        rule, scope, role = rules[priority], nodes[anchor].scope, nodes[anchor].role
        count = seen[rule.class_id, scope, role] = seen.get((rule.class_id, scope, role), 0) + 1
        role = role if count == 1 else f"{role}#{count}"
        origin = tuple(sorted({hir for member in match.nodes for hir in nodes[member].origin}))
        sites.append(Site(rule, match, scope, role, titles, origin, join_scope(scope, role)))
    return tuple(sites)


def _at_outputs(graph: Graph, rules: tuple[Rule, ...]) -> Iterator[_Found]:
    for priority, rule in enumerate(rules):
        if rule.output is not None:
            anchor = graph.outputs[rule.output]
            if match := rule.find(graph, graph[anchor]):
                yield _Found(priority, anchor, match, tuple(graph[x].title for x in match.nodes))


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
            _Found(priority, node.id, match, tuple(graph[x].title for x in match.nodes))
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
    priority, anchor, match, titles = found
    nodes = tuple([node + distance for node in match.nodes])
    operands = tuple([x if x in shared else x + distance for x in match.operands])
    return _Found(priority, anchor + distance, Match(nodes, operands, *match[2:]), titles)


@lru_cache(GRAPH_CACHE_SIZE)
def _regions(graph: Graph) -> tuple[list[range], list[int], frozenset[int]]:
    """The regions; a number for each distinct structure, padded at both ends; and the nodes,
    such as RoPE tables, that are read from further away than the next region."""
    readers, tops = graph.readers, [node.scope.partition("/")[0] for node in graph.nodes]
    starts = accumulate((len(list(run)) for _, run in groupby(tops)), initial=0)
    regions = list(starmap(range, pairwise(starts)))
    shared = frozenset(
        node
        for region, following in pairwise(regions)
        for node in region
        if readers[node] and readers[node][-1] >= following.stop
    )

    outputs = set(graph.outputs)

    def structure(node: Node) -> Hashable:
        id, op, inputs, result, _, name, _, _, part_of = node
        kind: object = type(op) if isinstance(op, _NAMED) else op
        held = op.weight.format if isinstance(op, Param) else None
        edges = tuple([x if x in shared else x - id for x in inputs]), len(readers[id])
        return kind, result, name, held, bool(part_of), edges, id in shared, id in outputs

    numbers: dict[Hashable, int] = {}
    structures = (tuple(map(structure, graph.nodes[r.start : r.stop])) for r in regions)
    return regions, [-1, *(numbers.setdefault(s, len(numbers)) for s in structures), -1], shared
