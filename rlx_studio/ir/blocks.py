"""HIR blocks: high-level ops such as `Linear`, which lowering always expands."""

import math
from dataclasses import dataclass

from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Defined, Rope
from rlx_studio.ir.primitives import DeltaScan, Expand, RowWrite
from rlx_studio.ir.types import DType


@dataclass(frozen=True)
class Block(Defined):
    pass


@dataclass(frozen=True)
class Linear(Block):
    """Operands: x, a weight `[out, in]`, and optionally a bias."""

    activation: str | None = None

    @property
    def label(self) -> str:
        return f"linear_{self.activation}" if self.activation else "linear"

    def define(self, *operands: Value) -> Value:
        x, weight, *bias = operands
        y = x.matmul(weight)
        if bias:
            y = y + bias[0]
        return y.map(self.activation) if self.activation else y


@dataclass(frozen=True)
class SwiGLU(Block):
    """The gated feed-forward network. Operands: x, and the gate, up and down weights."""

    activation: str = "silu"

    @property
    def label(self) -> str:
        return "swiglu"

    def define(self, *operands: Value) -> Value:
        x, gate, up, down = operands
        gate, up = x.matmul(gate, name="gate_proj"), x.matmul(up, name="up_proj")
        gated = gate.map(self.activation, name="act").map("mul", up, name="glu")
        return gated.matmul(down, name="down_proj")


@dataclass(frozen=True)
class RoPE(Block):
    """Rotates each head of x `[B, S, heads * head_dim]` by cos and sin `[S, rotated / 2]`.

    Tables narrower than half a head rotate only the head's first values.
    """

    head_dim: int
    interleaved: bool = False

    @property
    def label(self) -> str:
        return "rope"

    def define(self, *operands: Value) -> Value:
        x, cos, sin = operands
        heads = x.reshape(*x.shape[:-1], -1, self.head_dim)
        cos, sin = (table.reshape(x.shape[-2], 1, table.shape[-1]) for table in (cos, sin))
        width = 2 * cos.shape[-1]
        if width == self.head_dim:
            return heads.apply(Rope(self.interleaved), cos, sin).reshape(*x.shape)
        turned = heads.narrow(-1, 0, width).apply(Rope(self.interleaved), cos, sin)
        rest = heads.narrow(-1, width, self.head_dim - width)
        return x.builder.concat([turned, rest], axis=-1).reshape(*x.shape)


@dataclass(frozen=True)
class MultiHeadAttention(Block):
    """`core`, over q, k and v whose heads are packed as `[B, S, heads * head_dim]`.

    v has as many heads as k, but they may be of another width.
    """

    head_dim: int
    core: Attention

    @property
    def label(self) -> str:
        return "attention"

    def define(self, *operands: Value) -> Value:
        q, k = (x.reshape(*x.shape[:2], -1, self.head_dim) for x in operands[:2])
        v = operands[2].reshape(*k.shape[:3], -1)
        return q.apply(self.core, k, v, *operands[3:]).reshape(*q.shape[:2], -1)


@dataclass(frozen=True)
class GatedDeltaNet(Block):
    """`DeltaScan`'s rows over √K. Operands: q, k, v, g, beta, and optionally the memory to start
    from, as `[B, K, H * V]`. With `carry` that memory is state, and is updated in place."""

    carry: bool = False

    def define(self, *operands: Value) -> Value:
        q, k, v, g, beta, *start = operands
        (batch, tokens, heads, depth), builder = q.shape, q.builder
        shape = (batch, depth, heads, v.shape[-1])
        memory = start[0].reshape(*shape) if start else builder.constant(0).apply(Expand(shape))
        scanned = q.apply(DeltaScan(), k, v, g, beta, memory)
        if self.carry:
            last = scanned.narrow(1, tokens, depth).reshape(batch, depth, -1)
            start[0].apply(RowWrite(), last, builder.constant(0, DType.I32))
        return scanned.narrow(1, 0, tokens) * (1 / math.sqrt(depth))
