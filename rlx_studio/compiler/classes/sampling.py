"""Sampling classes: the last row of a prompt, and the draw of the next token."""

from rlx_studio.compiler.classes.patterns import then
from rlx_studio.compiler.classes.sketches import decoder_layer
from rlx_studio.compiler.fusion.exemplar import WIDTH, Sketch
from rlx_studio.compiler.fusion.queries import source, upstream
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, StepOption, together
from rlx_studio.compiler.fusion.slicing import slice_earlier
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Softmax
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.pattern import op
from rlx_studio.ir.primitives import Gather, MatMul, Narrow, Pointwise, Reduce, Take, TopK, View
from rlx_studio.ir.sampling import NEXT_POSITION, NEXT_TOKEN, Sample, drawn

_VOCABULARY = 300


def _last_row(s: Sketch) -> Value:
    return s.norm(decoder_layer(s, 9).narrow(1, 8, 1, name="last_token"), "final_norm")


@Rule("last_layer_rows", Move.REWRITE, op(Narrow), _last_row, priority=20)
def last_layer_rows(graph: Graph, m: Nodes) -> Match | None:
    match = slice_earlier(graph, m.root)
    saves_a_matmul = any(isinstance(graph[node].op, MatMul) for node in match.nodes)
    return match if saves_a_matmul else None


def _next_token(s: Sketch, sample: Sample) -> dict[str, Value]:
    ids, table = s.ids(1), s.weight("table", _VOCABULARY, WIDTH)
    logits = s.linear(s.norm(table.apply(Gather(), ids, name="embed")), "lm_head", _VOCABULARY)
    return {"logits": logits, **drawn(logits, 1, sample)}


@Rule(
    "sampling",
    Move.MERGE,
    then(op(TopK), op(Take)) | op(TopK),
    lambda s: _next_token(s, Sample(temperature=0.8, top_k=20, top_p=0.9, seed=1)),
    priority=570,
    chains=True,
)
def sampling(graph: Graph, m: Nodes) -> Match | None:
    """All between the logits and an arg-max of noisy scores, and the token that it stands for."""
    kinds = Pointwise | Reduce | Softmax | Take | TopK | View
    nodes = upstream(
        graph, [m.root], lambda x: isinstance(x.op, kinds) and not isinstance(x.op, Narrow)
    )
    noisy = any(node.op == Pointwise("uniform") for node in nodes)
    return together(nodes + m.ops) if noisy else None


@Rule(
    "fused_sampling",
    Move.MERGE,
    op(Pointwise),
    lambda s: _next_token(s, Sample()),
    priority=580,
    output=-1,
    option=StepOption.FEEDBACK,
)
def fused_sampling(graph: Graph, m: Nodes) -> Match | None:
    if graph.output_names[-2:] != (NEXT_TOKEN, NEXT_POSITION):
        return None
    return together([source(graph, graph.outputs[-2]), m.root])
