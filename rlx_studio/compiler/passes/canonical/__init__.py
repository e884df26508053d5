"""Turns each source's habits into our one form, so the same model fires the same classes."""

from collections.abc import Callable
from functools import lru_cache

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.passes.canonical import attention, kv_cache, pointwise, rope
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.rewrite import respell

Respelling = Callable[[Value], Value | None]
"""Looks back from a value, through `.op` and `.operands`, and may build an equal one."""

RESPELLINGS: tuple[Respelling, ...] = (
    kv_cache.cache_grown_by_concat,
    kv_cache.repeated_key_heads,
    kv_cache.added_zeros,
    pointwise.viewed_number,
    pointwise.chained_transposes,
    pointwise.small_power,
    pointwise.division_by_root,
    pointwise.repeated_centring,
    pointwise.gated_activation,
    rope.rotated_half,
    attention.guarded_softmax,
    attention.heads_first,
)


@lru_cache(GRAPH_CACHE_SIZE)
def canonicalise(graph: Graph) -> Graph:
    """Each node is respelled after its operands, for as long as a respelling applies."""
    return respell(graph, _respelled)


def _respelled(node: Node, value: Value) -> Value | None:
    best = value
    while node.inputs and (better := next(filter(None, (x(best) for x in RESPELLINGS)), None)):
        best = better
    return None if best is value else best
