"""From a router's logits to each token's experts and their weights."""

from rlx_studio.compiler.fusion.queries import readers, upstream, viewed
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.compiler.fusion.rules.gemm import sibling_projections
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.composites import Softmax
from rlx_studio.ir.fused import ExpertSort, ExpertSum
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import ExpertMatMul, MatMul, Pointwise, Reduce, Take, TopK, View

_SCORING = Pointwise | Reduce | Softmax | Take | TopK | View


def _scoring(graph: Graph, choice: Node) -> list[Node]:
    """The top-k that picks experts, and all between it and the logits. Empty for any other."""
    if not any(
        isinstance(x.op, ExpertMatMul | ExpertSum | ExpertSort) for x in readers(graph, choice)
    ):
        return []
    return upstream(graph, [choice], lambda node: isinstance(node.op, _SCORING))


def _weighing(graph: Graph, choice: Node) -> list[Node]:
    """The chosen scores, and whatever is then computed from those alone."""
    found = {x.id: x for x in readers(graph, choice) if isinstance(x.op, Take)}
    pending = list(found.values())
    while pending:
        for node in readers(graph, pending.pop()):
            own = (viewed(graph, x).id in found or is_constant(graph, x) for x in node.inputs)
            if node.id not in found and isinstance(node.op, _SCORING) and all(own):
                found[node.id] = node
                pending.append(node)
    return list(found.values())


def _is_grouped(scoring: list[Node]) -> bool:
    return sum(isinstance(node.op, TopK) for node in scoring) > 1


@rule("router_topk", Move.MERGE, TopK, chains=True)
def router_topk(graph: Graph, choice: Node) -> Match | None:
    if not (scoring := _scoring(graph, choice)):
        return None
    return together(([choice] if _is_grouped(scoring) else scoring) + _weighing(graph, choice))


@rule("grouped_topk", Move.MERGE, TopK, chains=True)
def grouped_topk(graph: Graph, choice: Node) -> Match | None:
    return together(scoring) if _is_grouped(scoring := _scoring(graph, choice)) else None


@rule("router_shared_gate_merge", Move.MERGE, TopK)
def router_shared_gate_merge(graph: Graph, choice: Node) -> Match | None:
    above = (graph[x] for node in _scoring(graph, choice) for x in node.inputs)
    router = next((node for node in above if isinstance(node.op, MatMul)), None)
    gates = [x for x in sibling_projections(graph, router) if x.shape[-1] == 1] if router else []
    return together([router, *gates]) if router and gates else None
