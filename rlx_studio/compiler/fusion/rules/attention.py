"""Attention: whole, split over its keys, packed over its heads, gated, or over some keys only."""

from dataclasses import replace

from rlx_studio.compiler.fusion.queries import applies, previous, read_once, rearranged, viewed
from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.compiler.fusion.rules.activation import gated
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Softcap, Softmax
from rlx_studio.ir.fused import MergeSplits, SplitAttention
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.primitives import Expand, Pointwise, TopK

KEYS_PER_SPLIT = 256
MAX_SPLITS = 64
SPARSE_BLOCK = 16
SPARSE_SHARE = 4
"""One block of keys in this many is kept."""


def _variants(op: Op) -> tuple[str, ...]:
    varied = isinstance(op, Attention) and (op.window, op.softcap, op.mask) != (None, None, None)
    return ("attention_variants_inline",) * varied


flash_decode = recognising("flash_decode", Attention, lambda x: x.shape[1] == 1, _variants)
flash_prefill = recognising("flash_prefill", Attention, lambda x: x.shape[1] > 1, _variants)
softmax = recognising("softmax", Softmax)
softcap = recognising("softcap", Softcap)


def attended(graph: Graph, node: int) -> Node | None:
    """The node that finishes an attention's heads, if this is its result and nothing else's."""
    found = rearranged(graph, node)
    return (
        found if isinstance(found.op, Attention | MergeSplits) and read_once(graph, found) else None
    )


def core(attention: Value) -> Attention:
    assert isinstance(attention.op, Attention)
    return attention.op


@rule("attention_variants_inline", Move.REWRITE, Attention)
def attention_variants_inline(graph: Graph, attention: Node) -> Match | None:
    """It changes nothing itself: where it is off, the flash kernels are blocked."""
    return together([attention]) if _variants(attention.op) else None


@rule("attn_gqa_row_packing", Move.REWRITE, Attention)
def attn_gqa_row_packing(graph: Graph, attention: Node) -> Match | None:
    assert isinstance(attention.op, Attention)
    (_, queries, heads, _), kv_heads = attention.shape, graph[attention.inputs[1]].shape[2]
    if queries > 1 or heads == kv_heads:
        return None
    return together([attention], into=_packed)


def _packed(attention: Value) -> Value:
    q, k, *rest = attention.operands
    rows = q.reshape(q.shape[0], k.shape[2], -1, q.shape[3]).transpose(0, 2, 1, 3)
    if core(attention).mask == "bias":
        rest[-1] = rest[-1].reshape(q.shape[0], k.shape[2], -1, k.shape[1])
    mixed = rows.apply(replace(core(attention), lockstep=True), k, *rest)
    return mixed.transpose(0, 2, 1, 3).reshape(*attention.shape)


@rule("attn_lse_merge", Move.REWRITE, Attention)
def attn_lse_merge(graph: Graph, attention: Node) -> Match | None:
    assert isinstance(attention.op, Attention)
    keys = graph[attention.inputs[1]].shape[1]
    most = min(keys // KEYS_PER_SPLIT, MAX_SPLITS)
    splits = max((count for count in range(1, most + 1) if keys % count == 0), default=1)
    if splits == 1 or not (attention.shape[1] == 1 or attention.op.lockstep):
        return None

    def into(whole: Value) -> Value:
        spans = whole.builder.add(
            SplitAttention(**vars(core(whole)), splits=splits), *whole.operands
        )
        return spans.apply(MergeSplits())

    return together([attention], into=into)


@rule("attn_output_gate", Move.MERGE, Pointwise)
def attn_output_gate(graph: Graph, product: Node) -> Match | None:
    factors = gated(graph, product)
    if factors and applies(factors[0], "sigmoid") and (heads := attended(graph, factors[1].id)):
        return together([heads, factors[0], product])
    return None


@rule("mixed_batch_attention", Move.MERGE, Attention)
def mixed_batch_attention(graph: Graph, second: Node) -> Match | None:
    """Two attentions over rows of one batch of queries: a chunk, and single rows."""
    first = previous(graph, second, Attention)
    if first is None or (first.shape[1] == 1) == (second.shape[1] == 1):
        return None
    one_batch = viewed(graph, first.inputs[0]) is viewed(graph, second.inputs[0])
    return together([first, second]) if one_batch else None


@rule("sparse_attention", Move.REWRITE, Attention)
def sparse_attention(graph: Graph, attention: Node) -> Match | None:
    assert isinstance(attention.op, Attention)
    keys = graph[attention.inputs[1]].shape[1]
    if attention.shape[1] > 1 or attention.op.causal or attention.op.mask:
        return None
    multiple = SPARSE_BLOCK * SPARSE_SHARE
    objection = f"its {keys} keys are not a multiple of {multiple}" * (keys % multiple > 0)
    return together([attention], into=_over_the_best_blocks, objection=objection)


def _over_the_best_blocks(attention: Value) -> Value:
    """With no trained indexer, a block scores as its mean key does against the group's queries."""
    q, k, v = attention.operands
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

    return q.apply(attention.op, selected(k), selected(v))
