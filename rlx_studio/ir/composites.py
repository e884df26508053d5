"""Composite ops, such as norms and attention, each defined once as a graph of simpler ops.

A composite's definition is its unfused form, its reference, and the pattern that recognises it.
"""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from rlx_studio.ir.builder import Value, trace
from rlx_studio.ir.functions import MASKED
from rlx_studio.ir.graph import Graph, Op
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.types import DType, ShapeError, Type

UNREACHABLE = -1e35
"""The score of a key outside the causal span: lower still, so that skipping it changes nothing
even in a row whose every key is masked."""

_ROWS, _GAIN = Type((2, 6)), Type((6,))


@dataclass(frozen=True)
class Defined(Op):
    @abstractmethod
    def define(self, *operands: Value) -> Value: ...

    def infer(self, *operands: Type) -> Type:
        graph = definition(self, operands)
        return graph[graph.outputs[0]].type


@lru_cache(maxsize=4096)
def definition(op: Defined, operands: tuple[Type, ...]) -> Graph:
    try:
        return trace(op.define, operands)
    except (ValueError, IndexError) as error:
        raise ShapeError(f"{op.label} cannot take {', '.join(map(str, operands))}") from error


@dataclass(frozen=True)
class Composite(Defined):
    """A defined op that can stay whole in MIR, and then runs as one kernel."""

    @classmethod
    @abstractmethod
    def forms(cls) -> Iterator[Form]:
        """An instance, with operand types, for each structure that the definition can take.

        Their numeric attributes are placeholders, and must equal no other constant in the
        definition: recognition reads the real ones from where these turn up.
        """


Form = tuple[Composite, tuple[Type, ...]]


@dataclass(frozen=True)
class RmsNorm(Composite):
    """Operands: x, gain."""

    eps: float

    def define(self, *operands: Value) -> Value:
        x, gain = operands
        return x * ((x * x).reduce("mean") + self.eps).map("rsqrt") * gain

    @classmethod
    def forms(cls) -> Iterator[Form]:
        yield cls(eps=0.125), (_ROWS, _GAIN)


@dataclass(frozen=True)
class LayerNorm(Composite):
    """Operands: x, gain, bias."""

    eps: float

    def define(self, *operands: Value) -> Value:
        x, gain, bias = operands
        centred = x - x.reduce("mean")
        return centred * ((centred * centred).reduce("mean") + self.eps).map("rsqrt") * gain + bias

    @classmethod
    def forms(cls) -> Iterator[Form]:
        yield cls(eps=0.125), (_ROWS, _GAIN, _GAIN)


@dataclass(frozen=True)
class Softmax(Composite):
    def define(self, *operands: Value) -> Value:
        (x,) = operands
        weights = (x - x.reduce("max")).map("exp")
        return weights / weights.reduce("sum")

    @classmethod
    def forms(cls) -> Iterator[Form]:
        yield cls(), (_ROWS,)


@dataclass(frozen=True)
class Softcap(Composite):
    cap: float

    def define(self, *operands: Value) -> Value:
        return (operands[0] / self.cap).map("tanh") * self.cap

    @classmethod
    def forms(cls) -> Iterator[Form]:
        yield cls(cap=50.0), (_ROWS,)


@dataclass(frozen=True)
class Rope(Composite):
    """Rotates pairs along the last axis: (i, i + half), or neighbours. Operands: x, cos, sin."""

    interleaved: bool = False

    def define(self, *operands: Value) -> Value:
        x, cos, sin = operands
        if self.interleaved:
            pairs = x.reshape(*x.shape[:-1], -1, 2)
            cos, sin = (table.reshape(*table.shape, 1) for table in (cos, sin))
            return self._rotate(pairs, cos, sin).reshape(*x.shape)
        return self._rotate(x, cos, sin)

    @staticmethod
    def _rotate(x: Value, cos: Value, sin: Value) -> Value:
        half = x.shape[-1] // 2
        a, b = x.narrow(-1, 0, half), x.narrow(-1, half, x.shape[-1] - half)
        return x.builder.concat([a * cos - b * sin, b * cos + a * sin], axis=-1)

    @classmethod
    def forms(cls) -> Iterator[Form]:
        for interleaved in (True, False):
            yield cls(interleaved), (_ROWS, Type((3,)), Type((3,)))


Mask = Literal["keep", "bias"]


@dataclass(frozen=True)
class Attention(Composite):
    """Grouped-query attention of q `[B, Sq, heads, D]` over k and v `[B, Sk, kv_heads, D]`.

    If `causal`, the next operand is the position of the first query: a query sees the keys up to
    its own position, and with a `window` only that many before it. If there is a `mask` it comes
    last: `keep` is `[B, Sk]` and hides keys below 0.5; `bias` is `[B, heads, Sq, Sk]` and is added.
    """

    scale: float
    causal: bool = False
    window: int | None = None
    softcap: float | None = None
    mask: Mask | None = None
    lockstep: bool = False
    """Every query is at the first one's position, as when heads are packed as rows."""

    def define(self, *operands: Value) -> Value:
        q, k, v, *extras = operands
        batch, queries, heads, _ = q.shape
        if batch != k.shape[0] or k.shape[:3] != v.shape[:3]:
            raise ValueError("the kernels do not broadcast")
        q, k, v = (x.reshape(*x.shape[:2], k.shape[2], -1, x.shape[3]) for x in (q, k, v))
        products = q.transpose(0, 2, 3, 1, 4).matmul(k.transpose(0, 2, 3, 1, 4))
        mixed = self.mix(self.score(products, *extras), v)
        return mixed.transpose(0, 3, 1, 2, 4).reshape(batch, queries, heads, -1)

    def mix(self, scores: Value, v: Value) -> Value:
        """Each query's mean of the values, weighted by the softmax of its scores."""
        return scores.apply(Softmax()).matmul(v.transpose(0, 2, 3, 4, 1))

    def score(self, products: Value, *extras: Value) -> Value:
        """What the softmax sees, from the products `[B, kv_heads, group, Sq, Sk]`."""
        builder = products.builder
        batch, *_, queries, keys = products.shape
        scores = products * self.scale
        if self.softcap is not None:
            scores = Softcap(self.softcap).define(scores)
        if self.mask == "bias":
            scores = scores + extras[-1].map("finite_bias").reshape(*products.shape)
        if self.mask == "keep":
            kept = builder.constant(0.5) <= extras[-1].reshape(batch, 1, 1, 1, keys)
            scores = kept.map("where", scores, MASKED)
        if self.causal:
            key = builder.add(Iota(keys))
            own = self.query_positions(extras[0], queries)
            scores = (key <= own).map("where", scores, UNREACHABLE)
            if self.window is not None:
                scores = (own <= key + self.window).map("where", scores, UNREACHABLE)
        return scores

    def query_positions(self, first: Value, queries: int) -> Value:
        return first if self.lockstep else first.builder.add(Iota(queries)).reshape(-1, 1) + first

    @classmethod
    def forms(cls) -> Iterator[Form]:
        q, kv, position = Type((1, 2, 4, 6)), Type((1, 3, 2, 6)), Type((), DType.I32)
        masks: dict[Mask | None, tuple[Type, ...]] = {
            None: (),
            "keep": (Type((1, 3)),),
            "bias": (Type((1, 4, 2, 3)),),
        }
        spans = [(True, None), (False, None), (True, 7)]
        for (causal, window), softcap, mask in itertools.product(spans, (None, 50.0), masks):
            positions = (position,) if causal else ()
            operands = (q, kv, kv, *positions, *masks[mask])
            yield cls(0.125, causal, window, softcap, mask), operands
