"""RoPE, with the projection and head norm before it and the cache write after it."""

from rlx_studio.compiler.fusion.queries import (
    applies,
    are_siblings,
    only_reader,
    operands,
    previous,
    projection,
    readers,
    rows,
    sole_projection,
    source,
    viewed,
)
from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.ir.composites import RmsNorm, Rope
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Empty
from rlx_studio.ir.primitives import Concat, Narrow, RowWrite

rope = recognising("rope", Rope)


def _rotation(graph: Graph, turn: Node) -> list[Node]:
    """The rotation; if it turns only part of each head, with its slices and the concat."""
    part, joined = source(graph, turn.inputs[0]), only_reader(graph, turn)
    if isinstance(part.op, Narrow) and joined and isinstance(joined.op, Concat):
        rest = source(graph, joined.inputs[-1])
        if isinstance(rest.op, Narrow) and rest.inputs == part.inputs:
            return [part, rest, turn, joined]
    return [turn]


def _head_norm(graph: Graph, turn: Node) -> list[Node]:
    """The norm of each head, if nothing but the rotation reads it."""
    nodes = _rotation(graph, turn)
    norm = source(graph, nodes[0].inputs[0])
    if not isinstance(norm.op, RmsNorm) or norm.shape[-1] != nodes[-1].shape[-1]:
        return []
    return [norm] if all(reader in nodes for reader in readers(graph, norm)) else []


def _append(graph: Graph, turn: Node) -> list[Node]:
    """The cache write, and before it the concat if the rotation is only part of a cached row."""
    nodes = [only_reader(graph, _rotation(graph, turn)[-1])]
    if nodes[0] and isinstance(nodes[0].op, Concat):
        nodes.append(only_reader(graph, nodes[0]))
    if not (write := nodes[-1]) or not isinstance(write.op, RowWrite):
        return []
    joining = isinstance(graph[write.inputs[0]].op, Empty | RowWrite)
    return [] if joining else list(filter(None, nodes))


def _query_of(graph: Graph, key: Node) -> Node | None:
    """The earlier rotation of the same activation, by the same tables."""
    query = previous(graph, key, Rope)
    if query is None or query.shape[-1] != key.shape[-1] or not are_siblings(graph, query, key):
        return None
    # Folding gives each rotation its own node for the same table, so weights compare by value.
    tables = {tuple((x.op, x.inputs) for x in operands(graph, turn)[1:]) for turn in (query, key)}
    return query if len(tables) == 1 else None


@rule("qk_norm_rope", Move.MERGE, Rope)
def qk_norm_rope(graph: Graph, turn: Node) -> Match | None:
    norm = _head_norm(graph, turn)
    return together(norm + _rotation(graph, turn)) if norm else None


@rule("qk_norm_rope_kv_append", Move.MERGE, Rope)
def qk_norm_rope_kv_append(graph: Graph, turn: Node) -> Match | None:
    norm, write = _head_norm(graph, turn), _append(graph, turn)
    return together(norm + _rotation(graph, turn) + write) if norm and write else None


@rule("rope_kv_append", Move.MERGE, RowWrite)
def rope_kv_append(graph: Graph, write: Node) -> Match | None:
    key = source(graph, write.inputs[1])
    for turn in operands(graph, key) if isinstance(key.op, Concat) else [key]:
        plain = isinstance(turn.op, Rope) and not _head_norm(graph, turn)
        if plain and write in (appending := _append(graph, turn)):
            return together(_rotation(graph, turn) + appending)
    return None


@rule("rope_qk_one_launch", Move.MERGE, Rope)
def rope_qk_one_launch(graph: Graph, key: Node) -> Match | None:
    return together([query, key]) if (query := _query_of(graph, key)) else None


@rule("horizontal_norm_rope_insert", Move.MERGE, RowWrite)
def horizontal_norm_rope_insert(graph: Graph, v_write: Node) -> Match | None:
    key = previous(graph, v_write, Rope)
    if not key or not (query := _query_of(graph, key)) or not _head_norm(graph, key):
        return None
    k_write = _append(graph, key)
    if not k_write or k_write[0] is not previous(graph, v_write, RowWrite):
        return None
    heads = [x for turn in (query, key) for x in _head_norm(graph, turn) + _rotation(graph, turn)]
    return (
        together([*heads, *k_write, v_write]) if k_write[0].inputs[2] == v_write.inputs[2] else None
    )


@rule("qkv_head_epilogue", Move.MERGE, Rope, chains=True, reserves=False)
def qkv_head_epilogue(graph: Graph, turn: Node) -> Match | None:
    heads = _head_norm(graph, turn) + _rotation(graph, turn)
    linear = projection(graph, viewed(graph, heads[0].inputs[0]))
    return together(linear + heads) if linear and rows(linear[0]) == 1 else None


@rule("mat_mul_rope", Move.MERGE, Rope)
def mat_mul_rope(graph: Graph, turn: Node) -> Match | None:
    linear = sole_projection(graph, source(graph, turn.inputs[0]))
    return together([*linear, turn]) if linear else None


@rule("qk_norm_rope_gate_split", Move.INLINE, Narrow)
def qk_norm_rope_gate_split(graph: Graph, gate: Node) -> Match | None:
    """The gate's half of `[query | gate]`, left where the projection put it."""
    sigmoid = only_reader(graph, gate)
    halves = (graph[x] for x in graph.readers[gate.inputs[0]] if x != gate.id)
    normed = any((norm := only_reader(graph, x)) and isinstance(norm.op, RmsNorm) for x in halves)
    return together([gate]) if normed and sigmoid and applies(sigmoid, "sigmoid") else None
