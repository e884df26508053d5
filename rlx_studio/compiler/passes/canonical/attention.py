"""Canonical attention, from exporters' form: heads first, and masked by a large negative number."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from rlx_studio.compiler.passes.canonical.terms import Values, rewrites, scalar, scalings
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Softmax
from rlx_studio.ir.functions import DEEPEST_BIAS, MASKED
from rlx_studio.ir.leaves import Constant, Param
from rlx_studio.ir.pattern import call, either, op, var
from rlx_studio.ir.primitives import Expand, MatMul, Narrow, Pointwise, Reduce, Reshape, Transpose
from rlx_studio.ir.types import Dims, broadcast
from rlx_studio.ir.weights import Literal

MAX_SCORE_STEPS = 12

_BELOW_ANY_FLOAT = DEEPEST_BIAS / 2
"""`finite_bias` takes minus infinity below this, and no finite float."""

_LOGITS = var("logits")
_POWERS = call("exp", _LOGITS - op(Reduce("max"), _LOGITS)).named("powers")
WEIGHTS = (op(Softmax, _LOGITS) | _POWERS / op(Reduce("sum"), _POWERS)).named("weights")
_SOME_ROWS = call("where", var("seeing"), WEIGHTS, 0).when(
    lambda m: m.seeing.shape[-1:] in ((), (1,)), "whole rows to be zeroed"
)

_PRODUCTS = op(MatMul, var("q"), var("k"))
_SCORES, _FACTOR = var("scores"), op(Constant).named("factor")
_FLOOR = (
    op(Constant)
    .where(lambda _, x: isinstance(x.op, Constant) and x.op.value <= MASKED, "a floor")
    .named("floor")
)
SCORE_STEP = either(
    _SCORES * _FACTOR,
    _SCORES / _FACTOR,
    _SCORES + var("bias"),
    call("where", var("inside"), _SCORES, _FLOOR),
    call("where", var("outside"), _FLOOR, _SCORES),
    call("tanh", _SCORES),
    op(Reshape, _SCORES),
).when(
    lambda m: m.scores.type.size == m.root.type.size and m.scores.shape[-2:] == m.root.shape[-2:],
    "scores of the same queries and keys",
)
"""An op that an attention may have between `q · kᵀ` and its softmax."""


class _Scores(NamedTuple):
    """`q · kᵀ * scale`, or `tanh` of that times `cap`; plus each of `biases`."""

    q: Value
    k: Value
    scale: float = 1.0
    cap: float | None = None
    biases: tuple[Value, ...] = ()
    floored: bool = False
    """Whether a bias stands for a floor, which is so low that adding it gives the floor itself."""

    def bias(self) -> Value | None:
        return reduce(Value.__add__, self.biases) if self.biases else None

    def after(self, m: Values) -> "_Scores | None":
        """With one more `SCORE_STEP`, if the result still has this form."""
        if "bias" in m:
            return self._replace(biases=(*self.biases, m.bias))
        if "factor" in m:
            return self._times(scalar(m.factor), inverse=m.root.op == Pointwise("div"))
        if isinstance(m.root.op, Reshape):
            spread = (_expanded(x, m.scores.shape).apply(m.root.op) for x in self.biases)
            return self._replace(biases=tuple(spread))
        if "floor" not in m:
            return None if self.biases or self.cap else self._replace(cap=1.0)
        inside = m.inside if "inside" in m else m.outside.map("not")
        # A floor replaces an earlier bias, where a sum would add to it.
        bias = inside.map("where", self.bias() or m.root.builder.constant(0), m.floor)
        return self._replace(biases=(bias,), floored=True)

    def _times(self, number: float | None, inverse: bool) -> "_Scores | None":
        if not number or self.floored:
            return None
        factor = 1 / number if inverse else number
        scaled = self._replace(biases=tuple(x if factor == 1 else x * factor for x in self.biases))
        if self.cap:
            return scaled._replace(cap=self.cap * factor) if factor > 0 else None
        return scaled._replace(scale=self.scale * factor)


@rewrites(op(MatMul, (WEIGHTS | _SOME_ROWS).named("left").reshaped(), var("columns")))
def heads_first(m: Values) -> Value | None:
    """`softmax(scores) · v`, with batches and heads on any leading axes, even if broadcast."""
    shape, weights = m.root.shape, m.root.operands[0].shape
    if m.left.shape != m.weights.shape or m.weights.shape[-2:] != weights[-2:]:
        return None
    if weights[:-2] != shape[:-2] or not (scores := _scores(m.logits)):
        return None
    leading = max(shape[:-2], m.logits.shape[:-2], key=len)
    batch, heads = math.prod(leading[:1]), math.prod(leading[1:])

    def with_heads(x: Value, leading: Dims) -> Value:
        x = _expanded(x, (*leading, *x.shape[-2:]))
        return _reshaped(x, (batch, heads, *x.shape[-2:]))

    (q, q_scale), (k, k_scale) = _unscaled(scores.q), _unscaled(scores.k)
    q, k = (with_heads(x, broadcast(q.shape[:-2], k.shape[:-2])) for x in (q, k))
    q, k = (x.transpose(0, 2, 1, 3) for x in (q, k))
    v = with_heads(m.columns, shape[:-2]).transpose(0, 3, 1, 2)
    bias = scores.bias()
    masks = [with_heads(bias.apply(Expand(m.logits.shape)), m.logits.shape[:-2])] if bias else []
    scale = scores.scale * q_scale * k_scale * (scores.cap or 1)
    attention = Attention(scale, softcap=scores.cap, mask="bias" if masks else None)
    result = q.apply(attention, k, v, *masks).transpose(0, 2, 1, 3)
    if "seeing" in m:
        result = m.seeing.map("where", _reshaped(result, (*m.left.shape[:-1], shape[-1])), 0)
    return _reshaped(result, shape)


@rewrites(call("where", call("not", call("eq", WEIGHTS, WEIGHTS)), 0, WEIGHTS))
def guarded_softmax(m: Values) -> Value | None:
    """`where(isnan(p), 0, p)` zeroes the rows whose every key is masked by minus infinity.

    A shader cannot rely on NaN, so those rows are found from the mask, if there can be any.
    """
    if not (scores := _scores(m.logits)):
        return None
    if not (bias := scores.bias()):
        return m.weights
    if (levels := _levels(bias)) and -math.inf not in levels:
        return m.weights
    highest = (bias.reduce("max") if bias.shape else bias).map("finite_bias")
    return highest.builder.constant(_BELOW_ANY_FLOAT).map("lt", highest).map("where", m.weights, 0)


def _scores(value: Value, steps: int = MAX_SCORE_STEPS) -> _Scores | None:
    if m := _PRODUCTS.capture(value):
        return _Scores(m.q, m.k)
    for m in SCORE_STEP.captures(value) if steps else ():
        if (inner := _scores(m.scores, steps - 1)) and (scores := inner.after(m)):
            return scores
    return None


def _unscaled(value: Value) -> tuple[Value, float]:
    """Exporters put the root of the scale on each of q and k, before or after their layout."""
    if isinstance(value.op, Reshape | Transpose):
        source, scale = _unscaled(value.operands[0])
        return (value, 1.0) if source == value.operands[0] else (source.apply(value.op), scale)
    *_, innermost = scalings(value)
    return innermost


def _expanded(x: Value, shape: Dims) -> Value:
    return x if x.shape == shape else x.apply(Expand(shape))


def _reshaped(x: Value, shape: Dims) -> Value:
    return x if x.shape == shape else x.reshape(*shape)


def _levels(mask: Value) -> set[float] | None:
    """Every value that a mask can hold, if they are known."""
    match mask.op:
        case Constant(value):
            return {value}
        case Param(Literal() as weight):
            return set(np.unique(weight.values).tolist())
        case Expand() | Narrow() | Reshape() | Transpose():
            return _levels(mask.operands[0])
        case Pointwise("where"):
            chosen, other = map(_levels, mask.operands[1:])
            return chosen | other if chosen and other else None
    return None
