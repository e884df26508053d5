"""Sanitising of every model's graph: bounded tensor sizes, and names that are safe to show."""

from dataclasses import replace
from functools import lru_cache

from rlx_studio.ir.graph import Graph, Node, join_scope
from rlx_studio.limits import TENSOR_VALUES
from rlx_studio.sanitise import plain

MAX_SCOPES = 24
_MAX_NAME_LENGTH = 200


@lru_cache(8)
def sanitised(graph: Graph) -> Graph:
    """The graph with scopes and roles that are fit to show, since launches and sites take theirs.

    Inputs, outputs and weights are looked up by name, so they keep theirs.
    """
    for node in graph.nodes:
        if node.type.size > TENSOR_VALUES.most:
            raise TENSOR_VALUES.refusal(f"{graph.name}: {join_scope(node.scope, node.title)}")
    scopes = {scope: _scope(scope) for scope in {node.scope for node in graph.nodes}}

    def renamed(node: Node) -> Node:
        scope, name = scopes[node.scope], short(node.name)
        is_same = scope == node.scope and name == node.name
        return node if is_same else node._replace(scope=scope, name=name)

    fit = replace(graph, name=short(graph.name), nodes=tuple(map(renamed, graph.nodes)))
    return graph if (fit.name, fit.nodes) == (graph.name, graph.nodes) else fit


def short(name: str) -> str:
    return plain(name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…")


def _scope(scope: str) -> str:
    return "/".join(map(short, scope.split("/")[:MAX_SCOPES]))
