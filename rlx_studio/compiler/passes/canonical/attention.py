"""How exporters spell out attention: heads first, and masked by a large negative number."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from rlx_studio.compiler.passes.canonical.terms import arguments, either_way, number, scalings
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Softmax
from rlx_studio.ir.functions import MASKED
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import Expand, MatMul, Narrow, Reduce, Reshape, Transpose
from rlx_studio.ir.weights import Literal

_MAX_MASKS = 3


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


def heads_first(mixed: Value) -> Value | None:
    """`softmax(scores) · v` on `[B, heads, S, D]`, or on `[B, S, D]` for a single head."""
    if not isinstance(mixed.op, MatMul) or len(mixed.shape) not in (3, 4):
        return None
    weights, columns = mixed.operands
    seeing, weights = _rows_kept(weights)
    logits = _softmax_operand(weights)
    if not logits or not (scores := _scores(logits)):
        return None
    if any(x.shape[:-2] != mixed.shape[:-2] for x in (scores.q, scores.k, columns)):
        return None
    (q, q_scale), (k, k_scale) = _unscaled(scores.q), _unscaled(scores.k)
    q, k = (_with_heads(x).transpose(0, 2, 1, 3) for x in (q, k))
    v = _with_heads(columns).transpose(0, 3, 1, 2)
    bias = scores.bias()
    masks = [_with_heads(bias.apply(Expand(logits.shape)))] if bias else []
    op = Attention(scores.scale * q_scale * k_scale, mask="bias" if masks else None)
    result = q.apply(op, k, v, *masks).transpose(0, 2, 1, 3)
    if result.shape != mixed.shape:
        result = result.reshape(*mixed.shape)
    return seeing.map("where", result, 0) if seeing else result


def guarded_softmax(guard: Value) -> Value | None:
    """`where(isnan(p), 0, p)` zeroes the rows whose every key is masked by minus infinity.

    A shader cannot rely on NaN, so those rows are found from the mask, if there can be any.
    """
    if not (parts := arguments(guard, "where")) or number(parts[1]) != 0:
        return None
    is_nan, _, weights = parts
    if [arguments(x, "eq") for x in arguments(is_nan, "not")] != [(weights, weights)]:
        return None
    if not (logits := _softmax_operand(weights)) or not (scores := _scores(logits)):
        return None
    if not (bias := scores.bias()):
        return weights
    if (levels := _levels(bias)) is None:
        return None
    if -math.inf not in levels:
        return weights
    if min(levels - {-math.inf}, default=0) <= MASKED:
        return None
    highest = bias.reduce("max") if bias.shape else bias
    return highest.builder.constant(MASKED).map("lt", highest).map("where", weights, 0)


def _rows_kept(weights: Value) -> tuple[Value | None, Value]:
    """The condition and x, if this is x with some whole rows zeroed."""
    parts = arguments(weights, "where")
    if parts and number(parts[2]) == 0 and parts[0].shape[-1:] in ((), (1,)):
        return (parts[0], parts[1]) if parts[1].shape == weights.shape else (None, weights)
    return None, weights


def _softmax_operand(weights: Value) -> Value | None:
    if isinstance(weights.op, Softmax):
        return weights.operands[0]
    powers, total = arguments(weights, "div") or (weights, weights)
    if (total.op, total.operands) == (Reduce("sum"), (powers,)):
        for shifted in arguments(powers, "exp"):
            x, peak = arguments(shifted, "sub") or (shifted, shifted)
            if (peak.op, peak.operands) == (Reduce("max"), (x,)):
                return x
    return None


def _scores(value: Value, masks: int = _MAX_MASKS) -> _Scores | None:
    *_, (product, scale) = scalings(value)
    if isinstance(product.op, MatMul):
        q, k = product.operands
        return _Scores(q, k, scale)
    if not masks:
        return None
    for term, bias in either_way(value, "add"):
        if term.shape == value.shape and (inner := _scores(term, masks - 1)):
            return inner._replace(biases=(*inner.biases, bias))
    if parts := arguments(value, "where"):
        condition, kept, floor = parts
        is_masked = (number(floor) or 0) <= MASKED
        if not is_masked and (number(kept) or 0) <= MASKED:
            condition, kept, floor, is_masked = condition.map("not"), floor, kept, True
        inner = _scores(kept, masks - 1) if is_masked and kept.shape == value.shape else None
        # A floor replaces an earlier mask, where a sum would add to it.
        if inner and not inner.biases and not inner.spans:
            return inner._replace(spans=((condition, floor),))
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
    op = mask.op
    if (constant := number(mask)) is not None:
        return {constant}
    if isinstance(op, Param) and isinstance(op.weight, Literal):
        return set(np.unique(op.weight.values).tolist())
    if isinstance(op, Expand | Narrow | Reshape | Transpose):
        return _levels(mask.operands[0])
    if parts := arguments(mask, "where"):
        chosen, other = _levels(parts[1]), _levels(parts[2])
        return chosen | other if chosen and other else None
    return None
