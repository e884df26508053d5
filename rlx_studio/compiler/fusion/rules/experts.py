"""The experts' matmuls: a row for each (token, slot) pair, or sorted into tiles by expert."""

from rlx_studio.compiler.fusion.queries import (
    applies,
    only_reader,
    operands,
    read_once,
    rows,
    source,
    viewed,
)
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.compiler.fusion.rules.activation import gated, gated_projections
from rlx_studio.compiler.fusion.rules.norm import is_residual
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import RmsNorm
from rlx_studio.ir.fused import ExpertSort, ExpertSum, PaddedGlu
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.primitives import ExpertMatMul, Gather, MatMul, Pointwise, Reduce, Transpose

PAIRS_FOR_A_LARGE_TILE = 8
"""With fewer pairs to an expert than this, a large tile would be mostly padding."""


def _gated_experts(graph: Graph, product: Node) -> list[Node]:
    """The gate, up, activation and product of `act(x·Wg[e]) * (x·Wu[e])`."""
    if not (factors := gated(graph, product)):
        return []
    act, up = factors
    gate = graph[act.inputs[0]]
    experts = all(isinstance(x.op, ExpertMatMul) and read_once(graph, x) for x in (gate, up))
    direct = {act.id, up.id} == set(product.inputs)
    return (
        [gate, up, act, product]
        if experts and direct and gate.inputs[::2] == up.inputs[::2]
        else []
    )


def _glu_parts(product: Value) -> tuple[Value, Value, Value]:
    act, up = sorted(product.operands, key=lambda x: isinstance(x.op, ExpertMatMul))
    return act.operands[0], up, act


def _unsorted(graph: Graph, down: Node) -> list[Node]:
    """A whole gated FFN of two or more tokens, each with one row for all its slots."""
    ffn = _gated_experts(graph, graph[down.inputs[0]])
    several = ffn and down.shape[0] > 1 and graph[ffn[0].inputs[0]].shape[1] == 1
    return [*ffn, down] if several and ffn[0].inputs[2] == down.inputs[2] else []


@rule("moe_direct_pairs", Move.REWRITE, ExpertMatMul)
def moe_direct_pairs(graph: Graph, down: Node) -> Match | None:
    """It changes nothing itself: where it fires, the sort stands back."""
    nodes, experts = _unsorted(graph, down), graph[down.inputs[1]].shape[0]
    return together(nodes) if nodes and 4 * rows(down) <= experts else None


@rule("moe_token_sort", Move.REWRITE, ExpertMatMul, yields_to="moe_direct_pairs")
def moe_token_sort(graph: Graph, down: Node) -> Match | None:
    return together(nodes, into=_sorted) if (nodes := _unsorted(graph, down)) else None


def _sorted(down: Value) -> Value:
    product, down_weights, ids = down.operands
    gate, up, act = _glu_parts(product)
    x, experts, count = gate.operands[0], down_weights.shape[0], ids.type.size
    sort = ExpertSort(experts, tile=16 if count >= PAIRS_FOR_A_LARGE_TILE * experts else 4)
    tiles, lists = sort.tiles(count), ids.apply(sort, name="sort")
    pairs = lists.narrow(0, 0, tiles * sort.tile).reshape(tiles, -1)
    owners = lists.narrow(0, tiles * sort.tile, tiles).reshape(tiles, 1)
    places = lists.narrow(0, tiles * (sort.tile + 1), count).reshape(*ids.shape)

    tokens = pairs.map("max", 0, name="tokens").map("quotient", ids.shape[1], name="tokens")
    tiled = x.reshape(x.shape[0], -1).apply(Gather(), tokens, name="gather")
    gate = tiled.apply(ExpertMatMul(), gate.operands[1], owners, name="gate_proj")
    up = tiled.apply(ExpertMatMul(), up.operands[1], owners, name="up_proj")
    hidden = gate.apply(act.op, name="act").map("mul", up, name="glu")
    results = hidden.apply(ExpertMatMul(), down_weights, owners)
    return results.reshape(-1, down.shape[-1]).apply(Gather(), places, name="unsort")


@rule("masked_expert_activation", Move.REWRITE, Pointwise)
def masked_expert_activation(graph: Graph, product: Node) -> Match | None:
    nodes = _gated_experts(graph, product)
    tiled = nodes and isinstance(viewed(graph, nodes[0].inputs[2]).op, ExpertSort)
    return together(nodes[2:], into=_skipping_padding) if tiled else None


def _skipping_padding(product: Value) -> Value:
    gate, up, act = _glu_parts(product)
    lists = gate.operands[2]
    while not isinstance(lists.op, ExpertSort):
        lists = lists.operands[0]
    pairs = lists.narrow(0, 0, gate.shape[0] * gate.shape[1]).reshape(*gate.shape[:2], 1)
    return gate.apply(PaddedGlu(act.op.label), up, pairs)


@rule("moe_gather_in_operand", Move.INLINE, Gather)
def moe_gather_in_operand(graph: Graph, gather: Node) -> Match | None:
    uses = [graph[reader] for reader in graph.readers[gather.id]]
    multiplied = all(isinstance(x.op, ExpertMatMul) and x.inputs[0] == gather.id for x in uses)
    return together([gather]) if uses and multiplied and gather.id not in graph.outputs else None


@rule("moe_gate_up_act", Move.MERGE, Pointwise)
def moe_gate_up_act(graph: Graph, product: Node) -> Match | None:
    return together(nodes) if (nodes := _gated_experts(graph, product)) else None


def _weighted_sum(graph: Graph, total: Node) -> list[Node]:
    """The rows `[T, slots, N]`, their product with weights `[T, slots, 1]`, and the sum."""
    slots_last = graph[total.inputs[0]]
    if total.op != Reduce("sum") or slots_last.op != Transpose((0, 2, 1)):
        return []
    product = graph[slots_last.inputs[0]]
    if not applies(product, "mul") or graph[product.inputs[1]].shape != (*product.shape[:2], 1):
        return []
    each = graph[product.inputs[0]]
    return [each, product, total] if read_once(graph, each) and read_once(graph, product) else []


@rule("moe_down_combine", Move.REWRITE, Reduce)
def moe_down_combine(graph: Graph, total: Node) -> Match | None:
    nodes = _weighted_sum(graph, total)
    if not nodes or not isinstance(nodes[0].op, ExpertMatMul):
        return None
    hidden, _, ids = (graph[operand].shape for operand in nodes[0].inputs)
    return together(nodes, into=_combined) if hidden[:2] == ids else None


def _combined(total: Value) -> Value:
    down, weights = total.operands[0].operands[0].operands
    weights = weights.reshape(*weights.shape[:2])
    summed = total.builder.add(ExpertSum(), *down.operands, weights, name="down_proj+sum")
    return summed.reshape(*total.shape)


@rule("moe_deferred_finalize", Move.MERGE, Reduce, chains=True)
def moe_deferred_finalize(graph: Graph, total: Node) -> Match | None:
    """The sum, any shared expert's add, the residual add and the norm."""
    nodes = _weighted_sum(graph, total)[1:]
    while nodes and (add := only_reader(graph, nodes[-1])) and is_residual(graph, add):
        nodes.append(add)
        for reader in map(graph.__getitem__, graph.readers[add.id]):
            if isinstance(reader.op, RmsNorm):
                return together([*nodes, reader])
    return None


def _shared_expert(graph: Graph, add: Node) -> tuple[Node, Node] | None:
    """The routed experts' down product and the shared expert's, where one row sums them."""
    if not is_residual(graph, add) or rows(add) > 1:
        return None
    routed, shared = operands(graph, add)
    if applies(shared, "mul"):
        shared = source(graph, shared.inputs[0])
    both = isinstance(routed.op, ExpertSum) and isinstance(shared.op, MatMul)
    return (routed, shared) if both else None


@rule("shared_expert_fusion", Move.MERGE, Pointwise)
def shared_expert_gate_up(graph: Graph, add: Node) -> Match | None:
    if not (downs := _shared_expert(graph, add)):
        return None
    routed, shared = (source(graph, down.inputs[0]) for down in downs)
    gated_both = _gated_experts(graph, routed) and gated_projections(graph, shared)
    return together([routed, shared]) if gated_both else None


@rule("shared_expert_fusion", Move.MERGE, Pointwise)
def shared_expert_down(graph: Graph, add: Node) -> Match | None:
    return together(downs) if (downs := _shared_expert(graph, add)) else None
