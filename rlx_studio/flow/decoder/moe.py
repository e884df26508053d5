"""Mixture of experts: the router, and only the experts that each token chooses."""

from dataclasses import dataclass

from rlx_studio.flow.blocks import linear
from rlx_studio.flow.decoder.ffn import gated_ffn
from rlx_studio.flow.decoder.specs import ExpertGroups, MixtureSpec, RouterSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.blocks import Block
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Softmax
from rlx_studio.ir.functions import MASKED
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.primitives import ExpertMatMul, TopK

_NEVER_ZERO = 1e-20
"""Added to a sum of scores before dividing by it, since sigmoids can all underflow."""


@dataclass(frozen=True)
class BestGroups(Block):
    """Scores `[tokens, experts]`, masked outside each token's best groups."""

    groups: ExpertGroups

    def define(self, *operands: Value) -> Value:
        (scores,) = operands
        tokens, count, judged_by = scores.shape[0], self.groups.count, self.groups.judged_by
        grouped = scores.reshape(tokens, count, -1)
        if judged_by == 1:
            merit = grouped.reduce("max")
        else:
            merit = grouped.take(grouped.apply(TopK(judged_by))).reduce("sum")
        best = merit.reshape(tokens, 1, count).apply(TopK(self.groups.kept))
        group = scores.builder.add(Iota(count)).reshape(count, 1)
        dropped = group.map("eq", best).map("to_f32").reduce("max") <= 0.5
        return dropped.map("where", MASKED, grouped).reshape(*scores.shape)


@dataclass(frozen=True)
class Experts(Block):
    """The weighted sum of each token's gated FFNs.

    Operands: x `[tokens, width]`, ids and weights `[tokens, chosen]`, and the gate, up and down
    stacks.
    """

    activation: str

    def define(self, *operands: Value) -> Value:
        x, ids, weights, gate, up, down = operands
        rows = x.reshape(x.shape[0], 1, -1)
        gate = rows.apply(ExpertMatMul(), gate, ids, name="gate_proj")
        up = rows.apply(ExpertMatMul(), up, ids, name="up_proj")
        gated = gate.map(self.activation, name="act").map("mul", up, name="glu")
        each = gated.apply(ExpertMatMul(), down, ids, name="down_proj")
        weighted = each.map("mul", weights.reshape(*ids.shape, 1), name="weigh")
        return weighted.transpose(0, 2, 1).reduce("sum").reshape(*x.shape)


def mixture(emit: Emit, x: Value, spec: MixtureSpec) -> Value:
    width, count, ffn = x.shape[-1], spec.router.experts, spec.experts
    with emit.module.scope("mlp"):
        rows = x.reshape(-1, width)
        ids, weights = _route(emit, rows, spec.router)
        gate = emit.load_param(ffn.gate_key, shape=(count, ffn.intermediate_size, width))
        up = emit.load_param(ffn.up_key, shape=gate.shape)
        down = emit.load_param(ffn.down_key, shape=(count, width, gate.shape[1]))
        mixed = rows.apply(Experts(ffn.activation), ids, weights, gate, up, down, name="experts")
        if spec.shared:
            shared = gated_ffn(emit, rows, spec.shared, "shared")
            if spec.shared_gate_key:
                share = linear(
                    emit, rows, spec.shared_gate_key, 1, "shared_gate", activation="sigmoid"
                )
                shared = shared.map("mul", share, name="weigh_shared")
            mixed = mixed.map("add", shared, name="add_shared")
        return mixed.reshape(*x.shape)


def _route(emit: Emit, rows: Value, spec: RouterSpec) -> tuple[Value, Value]:
    """Each token's experts, and their weights."""
    logits = linear(emit, rows, spec.key, spec.experts, "router")
    if spec.scoring == "softmax":
        scores = logits.apply(Softmax(), name="scores")
    else:
        scores = logits.map("sigmoid", name="scores")
    ranking = scores
    if spec.bias_key:
        bias = emit.load_param(spec.bias_key, shape=(spec.experts,))
        ranking = ranking.map("add", bias, name="score_bias")
    if spec.groups:
        ranking = ranking.apply(BestGroups(spec.groups), name="groups")
    ids = ranking.apply(TopK(spec.chosen), name="choose")
    weights = scores.take(ids, name="weights")
    if spec.normalise:
        weights = weights.map("div", weights.reduce("sum") + _NEVER_ZERO, name="normalise")
    return ids, weights if spec.scale == 1 else weights.map("mul", spec.scale, name="routed_scale")
