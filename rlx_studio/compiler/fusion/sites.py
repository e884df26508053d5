"""Finding the sites of rules in a graph."""

from collections import Counter, defaultdict
from functools import lru_cache
from typing import NamedTuple

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.fusion.rule import Match, Rule
from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.ir.pattern import Outline, admitting, outline


class Site(NamedTuple):
    rule: Rule
    match: Match
    scope: str
    role: str
    members: tuple[str, ...]
    origin: tuple[int, ...]
    key: str
    """Its scope and role, as a profile names it."""


@lru_cache(32 * GRAPH_CACHE_SIZE)
def find_sites(graph: Graph, rules: tuple[Rule, ...]) -> tuple[Site, ...]:
    """Every site, in the order of the rules and then of the graph."""
    sites, seen = [], Counter[tuple[str, str, str]]()
    for rule in rules:
        for anchor in _anchors(graph, rule):
            if match := rule.find(graph, anchor):
                scope, role = anchor.scope, anchor.role
                count = seen[rule.class_id, scope, role] = seen[rule.class_id, scope, role] + 1
                role = role if count == 1 else f"{role}#{count}"
                sites.append(site_at(graph, rule, match, scope, role))
    return tuple(sites)


def site_at(graph: Graph, rule: Rule, match: Match, scope: str, role: str) -> Site:
    members = [graph[node] for node in match.nodes]
    titles = tuple(node.title for node in members)
    origin = tuple(sorted({hir for node in members for hir in node.origin}))
    return Site(rule, match, scope, role, titles, origin, join_scope(scope, role))


def _anchors(graph: Graph, rule: Rule) -> list[Node]:
    if rule.output is not None:
        return [graph[graph.outputs[rule.output]]]
    alike = _by_outline(graph).items()
    return sorted(x for heads, nodes in alike if admitting((rule.pattern,), heads) for x in nodes)


@lru_cache(GRAPH_CACHE_SIZE)
def _by_outline(graph: Graph) -> dict[Outline, list[Node]]:
    alike = defaultdict(list)
    for node in graph.nodes:
        alike[outline(graph.nodes, node)].append(node)
    return alike
