"""Turns each source's habits into our one form, so the same model fires the same classes."""

from collections.abc import Callable
from functools import lru_cache

from rlx_studio.compiler.canonical import habits
from rlx_studio.compiler.passes import GRAPHS_KEPT, keep_only
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph, Node

Respelling = Callable[[Value], Value | None]
"""Looks back from a value, through `.op` and `.operands`, and may build an equal one."""

RESPELLINGS: tuple[Respelling, ...] = (
    habits.cache_grown_by_concat,
    habits.repeated_key_heads,
    habits.added_zeros,
)


@lru_cache(GRAPHS_KEPT)
def canonicalise(graph: Graph) -> Graph:
    """Each node is respelled after its operands, by the first respelling that applies."""
    builder, ids, changed = Builder(), list[int](), False
    for node in graph.nodes:
        copy = len(builder.nodes)
        builder.nodes.append(Node(copy, node.op, tuple([ids[x] for x in node.inputs]), *node[3:]))
        value = Value(builder, copy)
        respelled = next(filter(None, (each(value) for each in RESPELLINGS if node.inputs)), value)
        assert respelled.type == node.type, f"a respelling changed the type of {node.title}"
        for new in builder.nodes[copy + 1 :]:
            builder.nodes[new.id] = Node(*new[:4], *node[4:])
        changed |= respelled is not value
        ids.append(respelled.id)
    if not changed:
        return graph
    outputs = tuple(ids[output] for output in graph.outputs)
    unread = {ids[node.id] for node in graph.nodes if not graph.readers[node.id]}
    return keep_only(Graph(graph.name, tuple(builder.nodes), outputs, graph.output_names), unread)
