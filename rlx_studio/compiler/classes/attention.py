"""Attention classes: whole, split over keys, packed over heads, gated, and latent."""

from dataclasses import replace
from functools import partial

from rlx_studio.compiler.classes.patterns import CONSTANT, gated, once, quantising
from rlx_studio.compiler.classes.sketches import (
    cached_attention,
    decode,
    gated_attention,
    latent_layer,
)
from rlx_studio.compiler.fusion.exemplar import Sketch, given
from rlx_studio.compiler.fusion.queries import rows, upstream
from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, covering, together
from rlx_studio.flow.specs import MaskKind
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Softcap, Softmax
from rlx_studio.ir.fused import MergeSplits, SplitAttention
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.int8 import Quantise
from rlx_studio.ir.pattern import ANY, REST, Pattern, call, op, var
from rlx_studio.ir.primitives import Concat, Expand, MatMul, Narrow, RowRead, RowWrite, Transpose

KEYS_PER_SPLIT = 256
MAX_SPLITS = 64

_ATTENTION = op(Attention, var("q"), var("k"), var("v"), REST)
_HEADS = once(op(Attention | MergeSplits)).named("heads").rearranged()
"""What finishes an attention's heads."""


def _core(attention: Node | Value) -> Attention:
    assert isinstance(attention.op, Attention)
    return attention.op


def _variants(whole: Op) -> tuple[str, ...]:
    assert isinstance(whole, Attention)
    plain = (whole.window, whole.softcap, whole.mask) == (None, None, None)
    return () if plain else ("attention_variants_inline",)


flash_decode = recognising(
    "flash_decode", Attention, decode, priority=10, when=lambda x: x.shape[1] == 1, needs=_variants
)

flash_prefill = recognising(
    "flash_prefill",
    Attention,
    lambda s: cached_attention(s, s.tokens(9)),
    priority=20,
    when=lambda x: x.shape[1] > 1,
    needs=_variants,
)

softmax = recognising("softmax", Softmax, lambda s: s.tokens(3).apply(Softmax()), priority=30)

softcap = recognising("softcap", Softcap, lambda s: s.tokens(3).apply(Softcap(1.5)), priority=40)


def _windowed(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(9), mask=MaskKind.sliding_window(3), attn_logit_softcap=2.0)


attention_variants_inline = Rule(
    "attention_variants_inline",
    Move.REWRITE,
    op(Attention).where(lambda _, x: _variants(x.op), "a window, a softcap or a mask"),
    _windowed,
    priority=10,
)
"""It changes nothing itself: where it is off, the flash kernels are blocked."""


def _packed(m: Values) -> Value:
    (batch, _, _, depth), (_, keys, kv_heads, _), extras = m.q.shape, m.k.shape, m.rest
    packed = m.q.reshape(batch, kv_heads, -1, depth).transpose(0, 2, 1, 3)
    if _core(m.root).mask == "bias":
        extras[-1] = extras[-1].reshape(batch, kv_heads, -1, keys)
    mixed = packed.apply(replace(_core(m.root), lockstep=True), m.k, m.v, *extras)
    return mixed.transpose(0, 2, 1, 3).reshape(*m.root.shape)


@Rule("attn_gqa_row_packing", Move.REWRITE, _ATTENTION, decode, priority=80)
def attn_gqa_row_packing(_: Graph, m: Nodes) -> Match | None:
    grouped = m.q.shape[1] == 1 and m.q.shape[2] != m.k.shape[2]
    return together(m.ops, into=_packed) if grouped else None


def _split(m: Values, splits: int) -> Value:
    spans = m.q.apply(SplitAttention(**vars(_core(m.root)), splits=splits), m.k, m.v, *m.rest)
    return spans.apply(MergeSplits())


def _long_cache(s: Sketch) -> Value:
    return cached_attention(s, s.tokens(1), capacity=1024)


@Rule("attn_lse_merge", Move.REWRITE, _ATTENTION, _long_cache, priority=90)
def attn_lse_merge(_: Graph, m: Nodes) -> Match | None:
    keys = m.k.shape[1]
    most = min(keys // KEYS_PER_SPLIT, MAX_SPLITS)
    splits = max((count for count in range(1, most + 1) if keys % count == 0), default=1)
    if splits == 1 or not (m.q.shape[1] == 1 or _core(m.root).lockstep):
        return None
    return together(m.ops, into=partial(_split, splits=splits))


attn_output_gate = Rule(
    "attn_output_gate",
    Move.MERGE,
    gated(once(call("sigmoid")), _HEADS),
    gated_attention,
    priority=320,
)

attn_output_quant = quantising(
    "attn_output_quant",
    op(Attention | MergeSplits),
    lambda s: s.linear(decode(s), "o_proj"),
    priority=520,
)


def _two_sequences(s: Sketch) -> Value:
    parts = [s.norm(s.tokens(1, f"sequence{index}"), f"norm{index}") for index in range(2)]
    return s.linear(s.module.concat(parts, axis=0), "o_proj")


def _row_by_row(m: Values) -> Value:
    return m.table.builder.add(m.table.op, *(part.apply(m.root.op) for part in m.rest))


_TABLE = op(Concat, REST).where(lambda _, x: x.op != Concat(len(x.shape) - 1), "whole rows")

row_write_quant = Rule(
    "row_write_quant",
    Move.REWRITE,
    op(Quantise, once(_TABLE).named("table")),
    given(_two_sequences, activations="int8"),
    priority=210,
    site=covering(into=_row_by_row),
)
"""A table of rows from several producers is joined after quantising, not before."""

# A recipe writes latent attention absorbed: every head attends over one cached row.

_HEADS_FIRST = Transpose((0, 2, 1, 3))


def _per_head(x: Pattern, name: str = "matrices") -> Pattern:
    """`[B, S, heads, in]` by a constant matrix for each head."""
    matrices = CONSTANT.where(lambda _, each: len(each.shape) == 3, "a matrix for each head")
    return op(MatMul, op(_HEADS_FIRST, x), matrices.named(name))


def _latent(query: Pattern, cache: Pattern = ANY) -> Pattern:
    """Its values are the first columns of its keys, of which there is one head."""
    table = cache.named("cache").reshaped()
    keys = table.where(lambda _, x: x.shape[2] == 1, "one head of keys")
    values = op(Narrow, table).where(
        lambda _, x: x.op == Narrow(2, 0, x.shape[-1]), "the first columns"
    )
    return op(Attention, query, keys.named("k"), values.reshaped().named("v"), REST)


def _expanded(m: Values) -> Value:
    (batch, keys, _, width), rank, heads = m.k.shape, m.v.shape[3], m.attention.shape[2]
    shared, builder = m.v.reshape(batch, 1, keys, rank), m.v.builder
    k_content = shared.matmul(m.key_up.transpose(0, 2, 1), name="k_expand").apply(_HEADS_FIRST)
    k_rotary = m.k.narrow(3, rank, width - rank).apply(Expand((batch, keys, heads, width - rank)))
    k = builder.concat([k_content, k_rotary], -1, "k_row")
    v = shared.matmul(m.value_up, name="v_expand").apply(_HEADS_FIRST)
    q = builder.concat([m.content, m.q_rotary], -1, "q_row")
    return q.apply(m.attention.op, k, v, *m.rest, name="attention").apply(_HEADS_FIRST)


_ABSORBED = op(_HEADS_FIRST, _per_head(var("content"), "key_up").named("absorb"))
_QUERY = op(Concat(3), _ABSORBED, var("q_rotary")).named("query")
_UNABSORBED = _per_head(_latent(_QUERY.reshaped()).named("attention").reshaped(), "value_up")


@Rule("mla", Move.REWRITE, _UNABSORBED, partial(latent_layer, tokens=9), priority=30)
def mla(_: Graph, m: Nodes) -> Match | None:
    """Many queries are better served by expanding each head's keys and values once."""
    fits = m.attention.shape[1] > 1 and m.absorb.shape[-1] == m.attention.shape[-1]
    return together([m.absorb, m.query, m.attention, m.root], into=_expanded) if fits else None


mla_unabsorb_in_fold = Rule(
    "mla_unabsorb_in_fold",
    Move.MERGE,
    _per_head(_HEADS).where(lambda _, x: x.shape[2] == 1, "one token"),
    partial(latent_layer, tokens=1),
    priority=240,
    site=covering("heads", "root"),
    chains=True,
)

_PER_HEAD = _per_head(ANY)
_NEW_ROW = op(RowWrite, ANY, ANY.where(lambda _, x: rows(x) == 1, "one row"), ANY).named("write")


@Rule(
    "mla_prologue",
    Move.MERGE,
    _latent(var("query").viewed(), _NEW_ROW.viewed()),
    partial(latent_layer, tokens=1),
    priority=230,
    chains=True,
)
def mla_prologue(graph: Graph, m: Nodes) -> Match:
    """All that makes the query and the new cache row, back to the projections that are sliced."""

    def projects(node: Node) -> bool:
        return isinstance(node.op, MatMul) and not _PER_HEAD.match(graph, node)

    nodes = upstream(
        graph, [m.query, m.write], lambda x: not projects(x) and not isinstance(x.op, RowRead)
    )
    projections = [x for node in nodes for x in map(graph.__getitem__, node.inputs) if projects(x)]
    return together(nodes + projections)
