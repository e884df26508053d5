"""Fused ops, which only fusion rules create. Each runs as one kernel."""

from dataclasses import dataclass

import numpy as np

from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Defined
from rlx_studio.ir.primitives import Expand, ExpertMatMul, MatMul, Pointwise, Primitive
from rlx_studio.ir.types import Array, DType, Type


@dataclass(frozen=True)
class NormedMatMul(MatMul):
    """The matmul of an RMS-normalised x. Operands: x, the weight, and the norm's gain unless
    the weight has been multiplied by it."""

    eps: float

    @property
    def label(self) -> str:
        return "normed_matmul"

    def infer(self, *operands: Type) -> Type:
        return super().infer(*operands[:2])

    def evaluate(self, *operands: Array) -> Array:
        x, weight, *gain = operands
        scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + self.eps)
        return np.asarray(super().evaluate(x * gain[0] if gain else x, weight) * scale)


@dataclass(frozen=True)
class SplitAttention(Attention):
    """Attention over each of `splits` equal spans of the keys alone.

    The result `[B, Sq, heads, splits, W + 1]` ends each row with the log of its span's weight.
    """

    splits: int = 1

    def define(self, *operands: Value) -> Value:
        q, k, v, *extras = operands
        (batch, queries, heads, _), kv_heads = q.shape, k.shape[2]
        q, k = (x.reshape(*x.shape[:2], kv_heads, -1, x.shape[3]) for x in (q, k))
        scores = self.score(q.transpose(0, 2, 3, 1, 4).matmul(k.transpose(0, 2, 3, 1, 4)), *extras)
        spans = scores.reshape(batch, kv_heads, -1, self.splits, 1, k.shape[1] // self.splits)
        highest = spans.reduce("max")
        weights = (spans - highest).map("exp")
        total = weights.reduce("sum")
        v = v.reshape(batch, self.splits, -1, kv_heads, 1, v.shape[3]).transpose(0, 3, 4, 1, 5, 2)
        rows = q.builder.concat([weights.matmul(v) / total, highest + total.map("log")], axis=-1)
        return rows.reshape(batch, heads, queries, self.splits, -1).transpose(0, 2, 1, 3, 4)


@dataclass(frozen=True)
class MergeSplits(Defined):
    """The attention that a `SplitAttention`'s spans add up to."""

    def define(self, *operands: Value) -> Value:
        spans = operands[0].transpose(0, 1, 2, 4, 3)
        width = spans.shape[3] - 1
        values = spans.narrow(3, 0, width)
        logs = spans.narrow(3, width, 1).apply(Expand(values.shape))
        weights = (logs - logs.reduce("max")).map("exp")
        merged = (weights * values).reduce("sum") / weights.reduce("sum")
        return merged.reshape(*values.shape[:-1])


@dataclass(frozen=True)
class ExpertSum(Primitive):
    """The weighted sum of each token's expert matmuls, as one matmul over all of its slots.

    x `[T, slots, K]`, matrices `[experts, N, K]`, ids and weights `[T, slots]` give `[T, N]`.
    """

    def infer(self, *operands: Type) -> Type:
        return Type((operands[0].shape[0], operands[1].shape[1]))

    def evaluate(self, *operands: Array) -> Array:
        x, matrices, ids, weights = operands
        return np.asarray((ExpertMatMul().evaluate(x, matrices, ids) * weights[..., None]).sum(1))


@dataclass(frozen=True)
class ExpertSort(Primitive):
    """Deals the (token, slot) pairs of ids `[T, slots]` into tiles that each have one expert.

    The result holds three lists, end to end: the pair in each row of each tile, or -1 for padding;
    each tile's expert; and each pair's row.
    """

    experts: int
    tile: int

    def tiles(self, pairs: int) -> int:
        """Enough for any routing: each expert in use can leave one tile almost empty."""
        return (pairs + min(self.experts, pairs) * (self.tile - 1)) // self.tile

    def infer(self, *operands: Type) -> Type:
        pairs = operands[0].size
        return Type((self.tiles(pairs) * (self.tile + 1) + pairs,), DType.I32)

    def evaluate(self, *operands: Array) -> Array:
        ids = operands[0].ravel().clip(0, self.experts - 1)
        tiles, used = self.tiles(ids.size), 0
        pairs, experts, rows = np.full(tiles * self.tile, -1), np.zeros(tiles, int), ids.copy()
        for expert in np.unique(ids):
            (own,) = np.nonzero(ids == expert)
            rows[own] = used * self.tile + np.arange(own.size)
            pairs[rows[own]] = own
            first, used = used, used + -(-own.size // self.tile)
            experts[first:used] = expert
        return np.concatenate([pairs, experts, rows])


@dataclass(frozen=True)
class SkipPadding(Pointwise):
    """A `where` whose other rows nobody reads, so a kernel that ends in it may leave them out."""

    function: str = "where"

    @property
    def label(self) -> str:
        return "skip_padding"


@dataclass(frozen=True)
class RoundStored(Pointwise):
    """A temporary's rounding to f16 as it is stored: the profile's, and no part of the model."""

    function: str = "round_f16"


@dataclass(frozen=True)
class PaddedGlu(Defined):
    """`act(gate) * up` over tiles of sorted rows. Operands: gate, up, and each row's pair or -1."""

    activation: str

    def define(self, *operands: Value) -> Value:
        gate, up, pairs = operands
        real = gate.builder.constant(0, DType.I32) <= pairs
        return real.apply(SkipPadding(), gate.map(self.activation) * up, gate.builder.constant(0))


@dataclass(frozen=True)
class DeltaGates(Defined):
    """The delta rule's log decay and beta, side by side. Operands: a, b, a's bias, the rate."""

    def define(self, *operands: Value) -> Value:
        a, b, bias, rate = operands
        gates = (a + bias).map("softplus") * rate, b.map("sigmoid")
        return a.builder.concat([gate.reshape(*a.shape, 1) for gate in gates], axis=-1)
