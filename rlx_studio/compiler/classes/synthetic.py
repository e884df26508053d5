"""Synthetic classes: no recipe writes their sites, so they fire on their exemplars alone."""

import numpy as np

from rlx_studio.compiler.classes.patterns import after, residual
from rlx_studio.compiler.classes.sketches import DEPTH, HEADS, KV_HEADS
from rlx_studio.compiler.fusion.exemplar import WIDTH, Sketch
from rlx_studio.compiler.fusion.queries import operands, read_once, upstream
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, together
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, RmsNorm
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.pattern import ANY, op, var
from rlx_studio.ir.primitives import Expand, MatMul, Narrow, TopK

SPARSE_BLOCK = 16
SPARSE_SHARE = 4
"""One block of keys in this many is kept."""


def _salient_blocks(s: Sketch) -> Value:
    """The approximation holds only where attention gathers on a few blocks, as it does here."""
    q = s.input("q", 1, 1, HEADS, DEPTH) * 0.1 + 1.0
    k, v = (s.input(name, 1, 256, KV_HEADS, DEPTH) for name in "kv")
    salient = np.repeat(np.arange(16) % 8 == 3, 16).reshape(256, 1, 1)
    return q.apply(Attention(DEPTH**-0.5), k * 0.3 + s.synth_param("salience", 2.0 * salient), v)


def _over_the_best_blocks(m: Values) -> Value:
    """With no trained indexer, a block scores as its mean key does against the group's queries."""
    q, k, v = m.q, m.k, m.v
    batch, keys, kv_heads, depth = k.shape
    means = k.transpose(0, 2, 3, 1).reshape(-1, SPARSE_BLOCK).reduce("mean")
    blocks = means.reshape(batch, kv_heads, depth, -1).transpose(0, 1, 3, 2)
    scores = blocks.matmul(q.reshape(batch, kv_heads, -1, depth), name="indexer").reduce("sum")
    best = scores.reshape(batch, kv_heads, -1).apply(TopK(keys // SPARSE_BLOCK // SPARSE_SHARE))
    kept = best.reshape(*best.shape, 1) * SPARSE_BLOCK + q.builder.add(Iota(SPARSE_BLOCK))

    def selected(table: Value) -> Value:
        shape = (batch, kv_heads, table.shape[3], keys // SPARSE_SHARE)
        ids = kept.reshape(batch, kv_heads, 1, -1).apply(Expand(shape))
        return table.transpose(0, 2, 3, 1).take(ids).transpose(0, 3, 1, 2)

    return q.apply(m.root.op, selected(k), selected(v))


_ONE_QUERY = var("q").where(lambda _, x: x.shape[1] == 1, "one query")


@Rule(
    "sparse_attention",
    Move.REWRITE,
    op(Attention, _ONE_QUERY, var("k"), var("v")),
    _salient_blocks,
    priority=40,
)
def sparse_attention(_: Graph, m: Nodes) -> Match:
    """A causal or masked attention has more operands, and so no site."""
    keys, multiple = m.k.shape[1], SPARSE_BLOCK * SPARSE_SHARE
    reason = f"its {keys} keys are not a multiple of {multiple}" if keys % multiple else ""
    return together(m.ops, into=_over_the_best_blocks, decline_reason=reason)


def _mixed_batch(s: Sketch) -> dict[str, Value]:
    queries, outputs = s.input("queries", 1, 6, HEADS, DEPTH), {}
    for name, start, count in (("chunk", 0, 5), ("single", 5, 1)):
        k, v = (s.input(f"{name}_{part}", 1, 12, KV_HEADS, DEPTH) for part in "kv")
        outputs[name] = queries.narrow(1, start, count).apply(
            Attention(DEPTH**-0.5), k, v, name=name
        )
    return outputs


_OF_THE_BATCH = op(Attention, var("queries").viewed(), ...)

mixed_batch_attention = Rule(
    "mixed_batch_attention",
    Move.MERGE,
    after(_OF_THE_BATCH, Attention, _OF_THE_BATCH.named("first")).when(
        lambda m: (m.first.shape[1] == 1) != (m.root.shape[1] == 1), "a chunk and single rows"
    ),
    _mixed_batch,
    priority=330,
)


def _two_ranks(s: Sketch) -> Value:
    x, share = s.tokens(1), WIDTH // 2
    first, second = (s.linear(x.narrow(-1, share * rank, share), f"rank{rank}") for rank in (0, 1))
    return s.norm(s.tokens(1, "residual") + (first + second))


_RESIDUAL = residual()
_SHARD = op(MatMul, op(Narrow, var("x")), ...)


@Rule(
    "allreduce_norm",
    Move.MERGE,
    op(RmsNorm, _RESIDUAL.named("total").reshaped(), ANY),
    _two_ranks,
    priority=20,
)
def allreduce_norm(graph: Graph, m: Nodes) -> Match | None:
    """A rank's partial result is a matmul of its own slice of one activation."""
    adds = upstream(
        graph, [m.total], lambda x: bool(_RESIDUAL.match(graph, x)) and read_once(graph, x)
    )
    terms = (term for add in adds for term in operands(graph, add))
    sliced = [shard.x.id for term in terms if (shard := _SHARD.match(graph, term))]
    return together([*adds, m.root]) if len(sliced) > 1 and len(set(sliced)) == 1 else None
