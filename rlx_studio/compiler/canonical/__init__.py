"""Turns each source's habits into our one form, so the same model fires the same classes."""

from collections.abc import Callable
from functools import lru_cache

from rlx_studio.compiler.canonical import attention, habits, rotation, spellings
from rlx_studio.compiler.passes import GRAPHS_KEPT
from rlx_studio.compiler.respell import respell
from rlx_studio.ir.builder import Value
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
    return respell(graph, _respelled)


def _respelled(node: Node, value: Value) -> Value | None:
    best = value
    while node.inputs and (better := next(filter(None, (x(best) for x in RESPELLINGS)), None)):
        best = better
    return None if best is value else best
