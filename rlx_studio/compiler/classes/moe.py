"""Mixture-of-experts classes: the router, and matmuls by pair or sorted into tiles by expert."""

from dataclasses import replace
from typing import Any

from rlx_studio.compiler.classes.gemm import sibling_projections
from rlx_studio.compiler.classes.patterns import (
    GATED_PROJECTIONS,
    GATES,
    once,
    residual,
    same_shapes,
)
from rlx_studio.compiler.fusion.exemplar import Sketch, given
from rlx_studio.compiler.fusion.queries import only_reader, readers, rows, upstream, viewed
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, covering, together
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.flow.decoder.moe import mixture
from rlx_studio.flow.decoder.specs import ExpertGroups, GatedFfnSpec, MixtureSpec, RouterSpec
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import RmsNorm, Softmax
from rlx_studio.ir.fused import ExpertSort, ExpertSum, PaddedGlu
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.pattern import ANY, Pattern, call, op, var
from rlx_studio.ir.primitives import (
    ExpertMatMul,
    Gather,
    MatMul,
    Pointwise,
    Reduce,
    Take,
    TopK,
    Transpose,
    View,
)

PAIRS_FOR_A_LARGE_TILE = 8
"""With fewer pairs to an expert than this, a large tile would be mostly padding."""

_ROUTER = RouterSpec(key="router.weight", experts=16, chosen=2, normalise=True)


def _experts(s: Sketch, x: Value, router: RouterSpec = _ROUTER, **options: Any) -> Value:
    return mixture(
        s, x, MixtureSpec(router=router, experts=GatedFfnSpec.hf_mlp("mlp.experts", 32), **options)
    )


def _one_token(s: Sketch) -> Value:
    return _experts(s, s.tokens(1))


def _many_tokens(s: Sketch) -> Value:
    return _experts(s, s.tokens(11))


def _with_shared_expert(s: Sketch) -> Value:
    shared = GatedFfnSpec.hf_mlp("shared", 48)
    return _experts(s, s.tokens(1), shared=shared, shared_gate_key="shared_gate.weight")


_SCORING = Pointwise | Reduce | Softmax | Take | TopK | View
_CHOICE = op(TopK).link(readers, op(ExpertMatMul | ExpertSum | ExpertSort), "experts to read it")


def _scoring(graph: Graph, choice: Node) -> list[Node]:
    """The top-k that picks experts, and all between it and the logits."""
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


@Rule("router_topk", Move.MERGE, _CHOICE, _one_token, priority=260, chains=True)
def router_topk(graph: Graph, m: Nodes) -> Match:
    scoring = _scoring(graph, m.root)
    return together(([m.root] if _is_grouped(scoring) else scoring) + _weighing(graph, m.root))


def _grouped(s: Sketch) -> Value:
    groups = ExpertGroups(count=4, kept=2, judged_by=2)
    return _experts(s, s.tokens(1), replace(_ROUTER, scoring="sigmoid", groups=groups))


@Rule("grouped_topk", Move.MERGE, _CHOICE, _grouped, priority=270, chains=True)
def grouped_topk(graph: Graph, m: Nodes) -> Match | None:
    return together(scoring) if _is_grouped(scoring := _scoring(graph, m.root)) else None


@Rule("router_shared_gate_merge", Move.MERGE, _CHOICE, _with_shared_expert, priority=250)
def router_shared_gate_merge(graph: Graph, m: Nodes) -> Match | None:
    above = (graph[x] for node in _scoring(graph, m.root) for x in node.inputs)
    router = next((node for node in above if isinstance(node.op, MatMul)), None)
    gates = [x for x in sibling_projections(graph, router) if x.shape[-1] == 1] if router else []
    return together([router, *gates]) if router and gates else None


def _gated_experts(ids: Pattern = ANY) -> Pattern:
    """`act(x·Wg[ids]) * (x·Wu[ids])`."""
    gate, up = (
        once(op(ExpertMatMul, var("x"), var(f"{name}_weights"), ids.named("ids"))).named(name)
        for name in ("gate", "up")
    )
    return same_shapes(once(call(GATES, gate)).named("act") * up)


moe_gate_up_act = Rule("moe_gate_up_act", Move.MERGE, _gated_experts(), _one_token, priority=340)

_UNSORTED = op(ExpertMatMul, _gated_experts(), var("down_weights"), var("ids")).when(
    lambda m: m.root.shape[0] > 1 and m.x.shape[1] == 1, "several tokens, each with one row"
)

moe_direct_pairs = Rule(
    "moe_direct_pairs",
    Move.REWRITE,
    _UNSORTED.when(lambda m: 4 * rows(m.root) <= m.down_weights.shape[0], "few pairs"),
    lambda s: _experts(s, s.tokens(2)),
    priority=100,
)
"""It keeps the nodes as they are, and so from the sort."""


def _sorted(m: Values) -> Value:
    ids, experts, count = m.ids, m.down_weights.shape[0], m.ids.type.size
    sort = ExpertSort(experts, tile=16 if count >= PAIRS_FOR_A_LARGE_TILE * experts else 4)
    tiles, lists = sort.tiles(count), ids.apply(sort, name="sort")
    pairs = lists.narrow(0, 0, tiles * sort.tile).reshape(tiles, -1)
    owners = lists.narrow(0, tiles * sort.tile, tiles).reshape(tiles, 1)
    places = lists.narrow(0, tiles * (sort.tile + 1), count).reshape(*ids.shape)

    tokens = pairs.map("max", 0, name="tokens").map("quotient", ids.shape[1], name="tokens")
    tiled = m.x.reshape(m.x.shape[0], -1).apply(Gather(), tokens, name="gather")
    gate = tiled.apply(ExpertMatMul(), m.gate_weights, owners, name="gate_proj")
    up = tiled.apply(ExpertMatMul(), m.up_weights, owners, name="up_proj")
    hidden = gate.apply(m.act.op, name="act").map("mul", up, name="glu")
    results = hidden.apply(ExpertMatMul(), m.down_weights, owners)
    return results.reshape(-1, m.root.shape[-1]).apply(Gather(), places, name="unsort")


moe_token_sort = Rule(
    "moe_token_sort",
    Move.REWRITE,
    _UNSORTED,
    _many_tokens,
    priority=110,
    site=covering(into=_sorted),
)


def _skipping_padding(m: Values) -> Value:
    tiles, tile = m.gate.shape[:2]
    pairs = m.lists.narrow(0, 0, tiles * tile).reshape(tiles, tile, 1)
    return m.gate.apply(PaddedGlu(m.act.op.label), m.up, pairs)


masked_expert_activation = Rule(
    "masked_expert_activation",
    Move.REWRITE,
    _gated_experts(op(ExpertSort).named("lists").viewed()),
    _many_tokens,
    priority=120,
    site=covering("act", "root", into=_skipping_padding),
)


@Rule("moe_gather_in_operand", Move.INLINE, op(Gather), _many_tokens, priority=50)
def moe_gather_in_operand(graph: Graph, m: Nodes) -> Match | None:
    gather = m.root.id
    uses = [graph[reader] for reader in graph.readers[gather]]
    multiplied = all(isinstance(x.op, ExpertMatMul) and x.inputs[0] == gather for x in uses)
    return together(m.ops) if uses and multiplied and gather not in graph.outputs else None


def _weighted_sum(each: Pattern) -> Pattern:
    """Over the slots, of `each [T, slots, N]` by `weights [T, slots, 1]`."""
    product = once(once(each).named("each") * var("weights")).named("product")
    total = op(Reduce("sum"), op(Transpose((0, 2, 1)), product))
    return total.when(lambda m: m.weights.shape == (*m.product.shape[:2], 1), "a weight a slot")


def _combined(m: Values) -> Value:
    weights = m.weights.reshape(*m.weights.shape[:2])
    summed = m.hidden.apply(ExpertSum(), m.matrices, m.ids, weights, name="down_proj+sum")
    return summed.reshape(*m.root.shape)


_DOWN = op(ExpertMatMul, var("hidden"), var("matrices"), var("ids"))

moe_down_combine = Rule(
    "moe_down_combine",
    Move.REWRITE,
    _weighted_sum(_DOWN).when(lambda m: m.hidden.shape[:2] == m.ids.shape, "a row a slot"),
    _one_token,
    priority=130,
    site=covering("each", "product", "root", into=_combined),
)


def _normed_mixture(s: Sketch) -> Value:
    x = s.tokens(1)
    return s.norm(x + _experts(s, x))


_RESIDUAL = residual()


@Rule(
    "moe_deferred_finalize",
    Move.MERGE,
    _weighted_sum(ANY),
    given(_normed_mixture, off="moe_down_combine"),
    priority=370,
    chains=True,
)
def moe_deferred_finalize(graph: Graph, m: Nodes) -> Match | None:
    """The sum, any shared expert's add, the residual add and the norm."""
    nodes = [m.product, m.root]
    while (add := only_reader(graph, nodes[-1])) and _RESIDUAL.match(graph, add):
        nodes.append(add)
        for reader in map(graph.__getitem__, graph.readers[add.id]):
            if isinstance(reader.op, RmsNorm):
                return together([*nodes, reader])
    return None


def _both_experts(routed_input: Pattern, shared_input: Pattern) -> Pattern:
    """One row's sum of the routed experts' down product and the shared one's, gated or not."""
    routed = op(ExpertSum, routed_input.reshaped(), ...).named("routed").reshaped()
    shared = op(MatMul, shared_input.reshaped(), ...).named("shared").reshaped()
    total = residual(routed, shared | (shared * ANY).reshaped())
    return total.where(lambda _, x: rows(x) == 1, "one row")


shared_expert_gate_up = Rule(
    "shared_expert_fusion",
    Move.MERGE,
    _both_experts(
        _gated_experts().named("routed_glu"),
        var("shared_glu").where(GATED_PROJECTIONS.match, "a gated FFN"),
    ),
    _with_shared_expert,
    priority=350,
    site=covering("routed_glu", "shared_glu"),
)

shared_expert_down = Rule(
    "shared_expert_fusion",
    Move.MERGE,
    _both_experts(ANY, ANY),
    priority=360,
    site=covering("routed", "shared"),
)
