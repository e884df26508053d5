"""Cuts long chains of views with a copy, so that no kernel's addresses grow without bound."""

from collections.abc import Sequence
from functools import lru_cache, partial

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.kernels.expressions import ExpressionReader, Given, LimitError
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.index import Index
from rlx_studio.ir.kernel import Load
from rlx_studio.ir.primitives import Pointwise, View
from rlx_studio.ir.rewrite import Rewriter, rewrite

_ALWAYS_SHORT = 3
_MAX_VIEWS = 32
_MAX_TERMS = 128
"""Well under a kernel's limit, since its template puts an address of its own in every term."""


@lru_cache(GRAPH_CACHE_SIZE)
def cut_view_chains(graph: Graph) -> Graph:
    chains: dict[int, tuple[Node, ...]] = {}
    copied = set[int]()
    for node in graph.nodes:
        if isinstance(node.op, View):
            source = node.inputs[0]
            chain = (node,) if source in copied else (*chains.get(source, ()), node)
            if len(chain) > _ALWAYS_SHORT and _is_too_long(graph, chain):
                copied.add(source)
                chain = (node,)
            chains[node.id] = chain

    def visit(new: Rewriter, node: Node, _: Sequence[int]) -> int:
        kept = new.keep(node)
        if node.id in copied:
            return new.keep(node._replace(op=Pointwise("copy"), inputs=(kept,)))
        return kept

    return rewrite(graph, visit) if copied else graph


def _is_too_long(graph: Graph, chain: tuple[Node, ...]) -> bool:
    addresses = list[Index]()

    def load(node: int, address: Index) -> Load:
        addresses.append(address)
        return Load(graph[node].dtype, 0, address)

    outside = {x for view in chain for x in view.inputs} - {view.id for view in chain}
    given: dict[int, Given] = {node: partial(load, node) for node in outside}
    try:
        ExpressionReader(graph, given).at(chain[-1].id, Index.variable("i", chain[-1].type.size))
    except LimitError:
        return True
    return len(chain) > _MAX_VIEWS or any(address.size > _MAX_TERMS for address in addresses)
