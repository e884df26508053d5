"""Launch classes: how launches reach the device."""

from rlx_studio.compiler.classes.patterns import residual
from rlx_studio.compiler.classes.sketches import decoder_layer
from rlx_studio.compiler.fusion.queries import rows, upstream
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, StepOption, together
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.pattern import ANY, var
from rlx_studio.ir.primitives import RowRead

cuda_graphs = Rule(
    "cuda_graphs",
    Move.REWRITE,
    ANY,
    decoder_layer,
    priority=230,
    output=0,
    option=StepOption.ONE_SUBMIT,
)

_TWO_RESIDUALS = residual(residual(var("start").reshaped(), ANY).named("first").reshaped(), ANY)


@Rule(
    "persistent_layer_megakernel",
    Move.MERGE,
    _TWO_RESIDUALS.where(lambda _, x: rows(x) == 1, "one row"),
    decoder_layer,
    priority=10,
    chains=True,
)
def persistent_layer_megakernel(graph: Graph, m: Nodes) -> Match | None:
    """The first of the two adds closes an attention."""
    layer = upstream(graph, [m.root], lambda x: x.id > m.start.id and not isinstance(x.op, RowRead))
    attends = any(isinstance(node.op, Attention) and node.id < m.first.id for node in layer)
    return together(layer) if attends else None
