"""Puts the replacements of fired sites into a graph."""

from collections.abc import Sequence
from functools import lru_cache

from rlx_studio.compiler.fusion.sites import Site
from rlx_studio.compiler.passes import GRAPHS_KEPT
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.rewrite import Rewriter, rewrite


@lru_cache(2 * GRAPHS_KEPT)
def replace_sites(graph: Graph, sites: tuple[Site, ...]) -> Graph:
    if not sites:
        return graph
    roots = {site.match.nodes[-1]: site for site in sites}
    covered = {node for site in sites for node in site.match.nodes}

    def visit(new: Rewriter, node: Node, ids: Sequence[int]) -> int | None:
        if node.id not in roots:
            return None if node.id in covered else new.keep(node)
        site = roots[node.id]
        nodes, operands, replacement = site.match
        assert replacement is not None

        def place(part: Node) -> int:
            old = [graph[nodes[index]] for index in part.origin]
            origin = tuple(sorted({hir for each in old for hir in each.origin}))
            classes = (*old[-1].classes, site.rule.class_id)
            return new.keep(Node(*part[:4], old[-1].scope, old[-1].name, origin, classes))

        return new.splice(replacement, [ids[operand] for operand in operands], place)

    return rewrite(graph, visit)
