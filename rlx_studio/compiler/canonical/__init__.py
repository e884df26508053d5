"""Turns each source's habits into our one form, so the same model fires the same classes."""

from collections.abc import Callable
from functools import lru_cache

from rlx_studio.compiler.canonical import attention, habits, rotation, spellings
from rlx_studio.compiler.passes import GRAPHS_KEPT, keep_only
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph, Node

Respelling = Callable[[Value], Value | None]
"""Looks back from a value, through `.op` and `.operands`, and may build an equal one."""

RESPELLINGS: tuple[Respelling, ...] = (
    habits.cache_grown_by_concat,
    habits.repeated_key_heads,
    habits.added_zeros,
    spellings.viewed_number,
    spellings.chained_transposes,
    spellings.small_power,
    spellings.division_by_root,
    spellings.repeated_centring,
    spellings.gated_activation,
    rotation.rotated_half,
    attention.guarded_softmax,
    attention.heads_first,
)


@lru_cache(GRAPHS_KEPT)
def canonicalise(graph: Graph) -> Graph:
    """Each node is respelled after its operands, for as long as a respelling applies."""
    builder, ids, changed = Builder(), list[int](), False
    for node in graph.nodes:
        copy = len(builder.nodes)
        builder.nodes.append(Node(copy, node.op, tuple([ids[x] for x in node.inputs]), *node[3:]))
        value = Value(builder, copy)
        respelled = _respelled(value) if node.inputs else value
        assert respelled.type == node.type, f"a respelling changed the type of {node.title}"
        if added := builder.nodes[copy + 1 :]:
            kept = {respelled.id, *(x for new in added for x in new.inputs)}
            origin = node.origin if respelled is value else _origin(builder.nodes, copy, kept)
            builder.nodes[copy + 1 :] = (
                Node(*new[:4], node.scope, node.name, origin, node.classes) for new in added
            )
        changed |= respelled is not value
        ids.append(respelled.id)
    if not changed:
        return graph
    outputs = tuple(ids[output] for output in graph.outputs)
    unread = {ids[node.id] for node in graph.nodes if not graph.readers[node.id]}
    return keep_only(Graph(graph.name, tuple(builder.nodes), outputs, graph.output_names), unread)


def _respelled(value: Value) -> Value:
    while better := next(filter(None, (each(value) for each in RESPELLINGS)), None):
        value = better
    return value


def _origin(nodes: list[Node], replaced: int, kept: set[int]) -> tuple[int, ...]:
    """The HIR nodes of everything that a respelling stands for."""
    waiting, seen = [replaced], {replaced}
    while waiting:
        further = {x for x in nodes[waiting.pop()].inputs if nodes[x].inputs} - kept - seen
        waiting += further
        seen |= further
    return tuple(sorted({hir for node in seen for hir in nodes[node].origin}))
