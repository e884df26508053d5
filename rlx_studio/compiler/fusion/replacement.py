"""Puts the replacements of fired sites into a graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.fusion.rule import Nodes, Rewrite
from rlx_studio.compiler.fusion.sites import Site
from rlx_studio.compiler.passes.simplify import store_outputs
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.rewrite import Rewriter, rewrite, rewrite_values


@lru_cache(2 * GRAPH_CACHE_SIZE)
def replace_sites(graph: Graph, sites: tuple[Site, ...]) -> Graph:
    if not sites:
        return graph
    if sites[0].match.replacement is None:
        return _rewritten(graph, sites, fired=True)
    roots = {site.match.nodes[-1]: site for site in sites}
    covered = {node for site in sites for node in site.match.nodes}

    def visit(new: Rewriter, node: Node, ids: Sequence[int]) -> int | None:
        if node.id not in roots:
            return None if node.id in covered else new.keep(node)
        site = roots[node.id]
        nodes, operands, replacement, *_ = site.match
        assert replacement is not None

        def place(part: Node) -> int:
            old = [graph[nodes[index]] for index in part.origin]
            origin = tuple(sorted({hir for each in old for hir in each.origin}))
            classes = (*old[-1].classes, site.rule.class_id)
            return new.keep(Node(*part[:4], old[-1].scope, old[-1].name, origin, classes))

        return new.splice(replacement, [ids[operand] for operand in operands], place)

    return rewrite(graph, visit)


@lru_cache(GRAPH_CACHE_SIZE)
def mark_parts(graph: Graph, sites: tuple[Site, ...]) -> Graph:
    """Note on the primitives of these composites, whose classes are not on, what they add up to."""
    if not sites:
        return graph
    nodes = list(graph.nodes)
    for site in sites:
        for node in site.match.nodes:
            nodes[node] = nodes[node]._replace(part_of=(site.rule.class_id, site.key))
    return replace(graph, nodes=tuple(nodes))


@lru_cache(GRAPH_CACHE_SIZE)
def take_apart(graph: Graph, sites: tuple[Site, ...]) -> Graph:
    """Make each of these ops, whose class is not on, into its parts."""
    return _rewritten(graph, sites, fired=False)


def _rewritten(graph: Graph, sites: Sequence[Site], fired: bool) -> Graph:
    rewrites, likeness = dict[int, tuple[Rewrite, Nodes]](), dict[int, Node]()
    for site in sites:
        if build := site.match.into if fired else site.rule.otherwise:
            root, class_id = graph[site.match.nodes[-1]], site.rule.class_id
            rewrites[root.id] = build, site.rule.captures(graph, root)
            classes = (*root.classes, class_id) if fired else root.classes
            whole = None if fired else (class_id, site.key)
            likeness[root.id] = root._replace(origin=site.origin, classes=classes, part_of=whole)
    if not rewrites:
        return graph
    values: dict[int, Value] = {}

    def visit(node: Node, copy: Value) -> Value | None:
        values[node.id] = copy
        if node.id not in rewrites:
            return None
        build, captures = rewrites[node.id]
        values[node.id] = build(captures.as_values(values.__getitem__))
        return values[node.id]

    return store_outputs(rewrite_values(graph, visit, likeness))
