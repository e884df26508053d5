"""Latent attention, which a recipe writes absorbed: every head attends over one cached row."""

from rlx_studio.compiler.fusion.queries import only_reader, rows, source, upstream, viewed
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.compiler.fusion.rules.attention import attended
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import (
    Concat,
    Expand,
    MatMul,
    Narrow,
    Reshape,
    RowRead,
    RowWrite,
    Transpose,
)

_HEADS_FIRST = Transpose((0, 2, 1, 3))


def _is_latent(graph: Graph, attention: Node) -> bool:
    """Its values are the first columns of its keys, of which there is one head."""
    if not isinstance(attention.op, Attention):
        return False
    k, values = graph[attention.inputs[1]], source(graph, attention.inputs[2])
    leading = isinstance(values.op, Narrow) and values.op == Narrow(2, 0, values.shape[-1])
    return leading and k.shape[2] == 1 and source(graph, values.inputs[0]) is source(graph, k.id)


def _is_per_head(graph: Graph, matmul: Node) -> bool:
    """`[B, S, heads, in]` by a constant matrix for each head."""
    if type(matmul.op) is not MatMul or graph[matmul.inputs[0]].op != _HEADS_FIRST:
        return False
    return len(graph[matmul.inputs[1]].shape) == 3 and is_constant(graph, matmul.inputs[1])


@rule("strided_values", Move.INLINE, Narrow)
def strided_values(graph: Graph, values: Node) -> Match | None:
    reader = only_reader(graph, values)
    read = reader and isinstance(reader.op, Attention) and source(graph, reader.inputs[2]) is values
    return together([values]) if read else None


@rule("mla", Move.REWRITE, MatMul)
def mla(graph: Graph, unabsorb: Node) -> Match | None:
    """Many queries are better served by expanding each head's keys and values once."""
    if not _is_per_head(graph, unabsorb):
        return None
    attention = source(graph, graph[unabsorb.inputs[0]].inputs[0])
    if not _is_latent(graph, attention) or attention.shape[1] == 1:
        return None
    query = source(graph, attention.inputs[0])
    if query.op != Concat(3) or len(query.inputs) != 2 or graph[query.inputs[0]].op != _HEADS_FIRST:
        return None
    absorb = graph[graph[query.inputs[0]].inputs[0]]
    fits = _is_per_head(graph, absorb) and absorb.shape[-1] == attention.shape[-1]
    return together([absorb, query, attention, unabsorb], into=_expanded) if fits else None


def _expanded(unabsorb: Value) -> Value:
    def unshaped(x: Value) -> Value:
        return unshaped(x.operands[0]) if isinstance(x.op, Reshape) else x

    mixed, value_up = unabsorb.operands
    attention, builder = unshaped(mixed.operands[0]), unabsorb.builder
    q, cached, latent, *extras = attention.operands
    absorbed, q_rotary = unshaped(q).operands
    content, key_up = absorbed.operands[0].operands
    (batch, keys, _, width), rank, heads = cached.shape, latent.shape[3], q.shape[2]

    shared = latent.reshape(batch, 1, keys, rank)
    k_content = shared.matmul(key_up.transpose(0, 2, 1), name="k_expand").apply(_HEADS_FIRST)
    k_rotary = cached.narrow(3, rank, width - rank).apply(
        Expand((batch, keys, heads, width - rank))
    )
    k = builder.concat([k_content, k_rotary], -1, "k_row")
    v = shared.matmul(value_up, name="v_expand").apply(_HEADS_FIRST)
    q = builder.concat([content.operands[0], q_rotary], -1, "q_row")
    return q.apply(attention.op, k, v, *extras, name="attention").apply(_HEADS_FIRST)


@rule("mla_unabsorb_in_fold", Move.MERGE, MatMul, chains=True)
def mla_unabsorb_in_fold(graph: Graph, unabsorb: Node) -> Match | None:
    heads = _is_per_head(graph, unabsorb) and attended(graph, unabsorb.inputs[0])
    return together([heads, unabsorb]) if heads and unabsorb.shape[2] == 1 else None


@rule("mla_prologue", Move.MERGE, Attention, chains=True)
def mla_prologue(graph: Graph, attention: Node) -> Match | None:
    """All that makes the query and the new cache row, back to the projections that are sliced."""
    query, row = (viewed(graph, operand) for operand in attention.inputs[:2])
    if not _is_latent(graph, attention) or not isinstance(row.op, RowWrite):
        return None
    if rows(graph[row.inputs[1]]) > 1:
        return None

    def projects(node: Node) -> bool:
        return isinstance(node.op, MatMul) and not _is_per_head(graph, node)

    nodes = upstream(
        graph, [query, row], lambda x: not projects(x) and not isinstance(x.op, RowRead)
    )
    projections = [x for node in nodes for x in map(graph.__getitem__, node.inputs) if projects(x)]
    return together(nodes + projections)
