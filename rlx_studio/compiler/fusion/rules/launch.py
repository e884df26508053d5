"""How launches reach the device, and how a step hands over to the next."""

from rlx_studio.compiler.fusion.queries import (
    applies,
    only_reader,
    rows,
    source,
    upstream,
)
from rlx_studio.compiler.fusion.rule import Match, Move, StepOption, rule, together
from rlx_studio.compiler.fusion.rules.norm import is_residual
from rlx_studio.ir.composites import Attention, Softmax
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import Narrow, Pointwise, Reduce, RowRead, Take, TopK, View
from rlx_studio.ir.sampling import NEXT_POSITION, NEXT_TOKEN


@rule("cuda_graphs", Move.REWRITE, output=0, option=StepOption.ONE_SUBMIT)
def cuda_graphs(graph: Graph, node: Node) -> Match | None:
    """One site, at the first output. Where it does not fire, each launch is a submit."""
    return together([node])


@rule("persistent_layer_megakernel", Move.MERGE, Pointwise, chains=True)
def persistent_layer_megakernel(graph: Graph, last: Node) -> Match | None:
    """Two residual adds of one row, the first of which closes an attention."""
    if not is_residual(graph, last) or rows(last) > 1:
        return None
    first = source(graph, last.inputs[0])
    if not is_residual(graph, first):
        return None
    start = source(graph, first.inputs[0]).id
    layer = upstream(graph, [last], lambda x: x.id > start and not isinstance(x.op, RowRead))
    attends = any(isinstance(node.op, Attention) and node.id < first.id for node in layer)
    return together(layer) if attends else None


@rule("sampling", Move.MERGE, TopK, chains=True)
def sampling(graph: Graph, draw: Node) -> Match | None:
    """All between the logits and an arg-max of noisy scores, and the token that it stands for."""
    kinds = Pointwise | Reduce | Softmax | Take | TopK | View
    nodes = upstream(
        graph, [draw], lambda x: isinstance(x.op, kinds) and not isinstance(x.op, Narrow)
    )
    if not any(applies(node, "uniform") for node in nodes):
        return None
    token = only_reader(graph, draw)
    return together([*nodes, token] if token and isinstance(token.op, Take) else nodes)


@rule("fused_sampling", Move.MERGE, output=-1, option=StepOption.FEEDBACK)
def fused_sampling(graph: Graph, advance: Node) -> Match | None:
    """Where it fires, the token and the position also stay on the device for the next step."""
    if graph.output_names[-2:] != (NEXT_TOKEN, NEXT_POSITION):
        return None
    return together([source(graph, graph.outputs[-2]), advance])
