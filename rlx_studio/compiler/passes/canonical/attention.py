"""Canonical attention, from exporters' form: heads first, and masked by a large negative number."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from rlx_studio.compiler.passes.canonical.terms import Values, rewrites, scalings
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Softmax
from rlx_studio.ir.functions import MASKED
from rlx_studio.ir.leaves import Constant, Param
from rlx_studio.ir.pattern import call, op, var
from rlx_studio.ir.primitives import Expand, MatMul, Narrow, Pointwise, Reduce, Reshape, Transpose
from rlx_studio.ir.weights import Literal

_MAX_MASKS = 3

_LOGITS = var("logits")
_POWERS = call("exp", _LOGITS - op(Reduce("max"), _LOGITS)).named("powers")
_WEIGHTS = (op(Softmax, _LOGITS) | _POWERS / op(Reduce("sum"), _POWERS)).named("weights")
_SOME_ROWS = call("where", var("seeing"), _WEIGHTS, 0).when(
    lambda m: m.seeing.shape[-1:] in ((), (1,)), "whole rows to be zeroed"
)

_PRODUCTS = op(MatMul, var("q"), var("k"))
_BIASED = var("scores") + var("bias")
_FLOOR = (
    op(Constant)
    .where(lambda _, x: isinstance(x.op, Constant) and x.op.value <= MASKED, "a floor")
    .named("floor")
)
_MASKED = call("where", var("inside"), var("scores"), _FLOOR) | call(
    "where", var("outside"), _FLOOR, var("scores")
)


class _Scores(NamedTuple):
    """`q · kᵀ * scale`, plus each of `biases`, and far below the rest outside each of `spans`."""

    q: Value
    k: Value
    scale: float
    biases: tuple[Value, ...] = ()
    spans: tuple[tuple[Value, Value], ...] = ()
    """Conditions, each with the score that a key has where it fails."""

    def bias(self) -> Value | None:
        """A floor is so far from any product that adding it gives the floor itself."""
        zero = self.q.builder.constant(0)
        floors = (inside.map("where", zero, floor) for inside, floor in self.spans)
        terms = [*floors, *self.biases]
        return reduce(Value.__add__, terms) if terms else None


@rewrites(op(MatMul, (_WEIGHTS | _SOME_ROWS).named("left"), var("columns")))
def heads_first(m: Values) -> Value | None:
    """`softmax(scores) · v` on `[B, heads, S, D]`, or on `[B, S, D]` for a single head."""
    shape = m.root.shape
    if len(shape) not in (3, 4) or m.left.shape != m.weights.shape:
        return None
    scores = _scores(m.logits)
    if not scores or any(x.shape[:-2] != shape[:-2] for x in (scores.q, scores.k, m.columns)):
        return None
    (q, q_scale), (k, k_scale) = _unscaled(scores.q), _unscaled(scores.k)
    q, k = (_with_heads(x).transpose(0, 2, 1, 3) for x in (q, k))
    v = _with_heads(m.columns).transpose(0, 3, 1, 2)
    bias = scores.bias()
    masks = [_with_heads(bias.apply(Expand(m.logits.shape)))] if bias else []
    attention = Attention(scores.scale * q_scale * k_scale, mask="bias" if masks else None)
    result = q.apply(attention, k, v, *masks).transpose(0, 2, 1, 3)
    if result.shape != shape:
        result = result.reshape(*shape)
    return m.seeing.map("where", result, 0) if "seeing" in m else result


@rewrites(call("where", call("not", call("eq", _WEIGHTS, _WEIGHTS)), 0, _WEIGHTS))
def guarded_softmax(m: Values) -> Value | None:
    """`where(isnan(p), 0, p)` zeroes the rows whose every key is masked by minus infinity.

    A shader cannot rely on NaN, so those rows are found from the mask, if there can be any.
    """
    if not (scores := _scores(m.logits)):
        return None
    if not (bias := scores.bias()):
        return m.weights
    if (levels := _levels(bias)) is None:
        return None
    if -math.inf not in levels:
        return m.weights
    if min(levels - {-math.inf}, default=0) <= MASKED:
        return None
    highest = bias.reduce("max") if bias.shape else bias
    return highest.builder.constant(MASKED).map("lt", highest).map("where", m.weights, 0)


def _scores(value: Value, masks: int = _MAX_MASKS) -> _Scores | None:
    *_, (product, scale) = scalings(value)
    if m := _PRODUCTS.capture(product):
        return _Scores(m.q, m.k, scale)
    if not masks:
        return None
    for m in _BIASED.captures(value):
        if m.scores.shape == value.shape and (inner := _scores(m.scores, masks - 1)):
            return inner._replace(biases=(*inner.biases, m.bias))
    if m := _MASKED.capture(value):
        inside = m.inside if "inside" in m else m.outside.map("not")
        inner = _scores(m.scores, masks - 1) if m.scores.shape == value.shape else None
        # A floor replaces an earlier mask, where a sum would add to it.
        if inner and not inner.biases and not inner.spans:
            return inner._replace(spans=((inside, m.floor),))
    return None


def _unscaled(value: Value) -> tuple[Value, float]:
    """Exporters put the root of the scale on each of q and k, before or after their layout."""
    if isinstance(value.op, Reshape | Transpose):
        source, scale = _unscaled(value.operands[0])
        return (value, 1.0) if source == value.operands[0] else (source.apply(value.op), scale)
    *_, innermost = scalings(value)
    return innermost


def _with_heads(x: Value) -> Value:
    return x if len(x.shape) == 4 else x.reshape(x.shape[0], 1, *x.shape[1:])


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
