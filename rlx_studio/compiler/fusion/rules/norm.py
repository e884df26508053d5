from rlx_studio.compiler.fusion.edges import applies, source, unbroadcast
from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.ir.composites import LayerNorm, RmsNorm
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import Gather

layer_norm = recognising("layer_norm", LayerNorm)
norm_weight = recognising("norm_weight", RmsNorm)


@rule("add_norm", Move.MERGE, RmsNorm)
def add_norm(graph: Graph, norm: Node) -> Match | None:
    add = source(graph, norm.inputs[0])
    return together([add, norm]) if applies(add, "add") and unbroadcast(graph, add) else None


@rule("embed_norm", Move.MERGE, RmsNorm)
def embed_norm(graph: Graph, norm: Node) -> Match | None:
    lookup = source(graph, norm.inputs[0])
    return together([lookup, norm]) if isinstance(lookup.op, Gather) else None
