"""Canonicalisation: rewrites each source's way of writing an op into one form, before fusion."""

from functools import cache, lru_cache

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.passes.canonical import attention, kv_cache, norms, pointwise, rope
from rlx_studio.compiler.passes.canonical.terms import Canonicalisation
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.pattern import Outline, outline
from rlx_studio.ir.rewrite import rewrite_values

CANONICALISATIONS = (
    kv_cache.cache_grown_by_concat,
    kv_cache.repeated_key_heads,
    kv_cache.added_zeros,
    pointwise.viewed_number,
    pointwise.chained_transposes,
    pointwise.small_power,
    pointwise.division_by_root,
    pointwise.repeated_centring,
    pointwise.gated_activation,
    norms.gain_last,
    norms.divided_sum,
    rope.rotated_half,
    attention.guarded_softmax,
    attention.heads_first,
)


@lru_cache(GRAPH_CACHE_SIZE)
def canonicalise(graph: Graph) -> Graph:
    """Each node is rewritten after its operands, for as long as a pattern applies."""
    return rewrite_values(graph, _canonical)


def _canonical(_: Node, value: Value) -> Value | None:
    best = value
    while better := _rewritten(best):
        best = better
    return None if best is value else best


def _rewritten(value: Value) -> Value | None:
    nodes = value.builder.nodes
    tried = _tried_at(outline(nodes, nodes[value.id]))
    return next(filter(None, (each.apply(value) for each in tried)), None)


@cache
def _tried_at(heads: Outline) -> list[Canonicalisation]:
    return [each for each in CANONICALISATIONS if each.pattern.admits(heads)]
