"""Rebuilding a graph with some values built another way."""

from collections.abc import Callable, Mapping

from rlx_studio.compiler.passes import keep_only
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph, Node


def respell(
    graph: Graph,
    into: Callable[[Node, Value], Value | None],
    likeness: Mapping[int, Node] | None = None,
) -> Graph:
    """`into` sees each node after its operands, as a value of the new graph.

    What it builds takes the node's scope, name and origin, or those of its `likeness`. What is
    left unread by that is dropped; what was unread before is not.
    """
    builder, ids, changed = Builder(), list[int](), False
    for node in graph.nodes:
        copy = len(builder.nodes)
        builder.nodes.append(node.renumbered(copy, tuple(map(ids.__getitem__, node.inputs))))
        new = into(node, Value(builder, copy))
        ids.append(copy if new is None else new.id)
        if new is not None:
            assert new.type == node.type, f"a respelling changed the type of {node.title}"
            like, changed = (likeness or {}).get(node.id, node), True
            added = builder.nodes[copy + 1 :]
            kept = {new.id, *(x for part in added for x in part.inputs)}
            origin = like.origin if likeness else _origin(builder.nodes, copy, kept)
            builder.nodes[copy + 1 :] = (
                Node(*part[:4], like.scope, part.name or like.name, origin, *like[7:])
                for part in added
            )
    if not changed:
        return graph
    outputs = tuple(ids[output] for output in graph.outputs)
    unread = (ids[node.id] for node in graph.nodes if not graph.readers[node.id])
    return keep_only(Graph(graph.name, tuple(builder.nodes), outputs, graph.output_names), unread)


def _origin(nodes: list[Node], replaced: int, kept: set[int]) -> tuple[int, ...]:
    """The HIR nodes of everything that a respelling stands for."""
    waiting, seen = [replaced], {replaced}
    while waiting:
        further = {x for x in nodes[waiting.pop()].inputs if nodes[x].inputs} - kept - seen
        waiting += further
        seen |= further
    return tuple(sorted({hir for node in seen for hir in nodes[node].origin}))
