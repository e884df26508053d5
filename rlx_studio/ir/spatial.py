"""Convolution, pooling and batch norm over `[B, C, ...]`, with any number of spatial axes.

A window is a view, so a convolution is an implicit GEMM, and pooling is a row reduction.
"""

import math
from dataclasses import dataclass
from typing import Literal

from rlx_studio.ir.blocks import Block
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Pad, Strided
from rlx_studio.ir.types import Dims, strides

Padding = tuple[tuple[int, int], ...]

_CHANNEL_RUN = 8
"""A convolution whose channels come in such runs sums tap by tap, and not channel by channel. The
elements of a run then share one address computation and one test for padding."""


def windows(
    x: Value, size: Dims, stride: Dims, padding: Padding, dilation: Dims = (), fill: float = 0.0
) -> Value:
    """`[B, C, *places, *size]`."""
    if any(map(any, padding)):
        x = x.apply(Pad(((0, 0), (0, 0), *padding), fill))
    steps, places, between, within = strides(x.shape), [], [], []
    axes = zip(x.shape[2:], steps[2:], size, stride, dilation or (1,) * len(size), strict=True)
    for length, step, taps, hop, gap in axes:
        places.append(max(0, (length - gap * (taps - 1) - 1) // hop + 1))
        between.append(step * hop)
        within.append(step * gap)
    return x.apply(Strided((*x.shape[:2], *places, *size), (*steps[:2], *between, *within)))


def _per_channel(values: Value, like: Value) -> Value:
    return values.reshape(-1, *[1] * (len(like.shape) - 2))


@dataclass(frozen=True)
class Conv(Block):
    """Operands: x, a weight `[out, C / groups, *size]`, and optionally a bias."""

    stride: Dims
    padding: Padding = ()
    dilation: Dims = ()
    groups: int = 1

    def define(self, *operands: Value) -> Value:
        x, weight, *bias = operands
        outputs, channels, *size = weight.shape
        view = windows(x, tuple(size), self.stride, self.padding, self.dilation)
        batch, places = x.shape[0], view.shape[2 : len(x.shape)]
        patches = view.reshape(batch, self.groups, -1, math.prod(places), math.prod(size))
        order = 2, 4
        if math.prod(size) > 1 and channels % _CHANNEL_RUN == 0:
            order, weight = (4, 2), weight.reshape(outputs, channels, -1).transpose(0, 2, 1)
        rows = patches.transpose(0, 1, 3, *order).reshape(batch, self.groups, math.prod(places), -1)
        filters = weight.reshape(self.groups, outputs // self.groups, -1)
        y = filters.matmul(rows).reshape(batch, outputs, *places)
        return y + _per_channel(bias[0], y) if bias else y


@dataclass(frozen=True)
class Pool(Block):
    """A mean counts the padding, as zeros."""

    kind: Literal["max", "mean"]
    size: Dims
    stride: Dims
    padding: Padding = ()
    dilation: Dims = ()

    @property
    def label(self) -> str:
        return f"{self.kind}_pool"

    def define(self, *operands: Value) -> Value:
        (x,) = operands
        fill = -math.inf if self.kind == "max" else 0.0
        view = windows(x, self.size, self.stride, self.padding, self.dilation, fill)
        shape = view.shape[: len(x.shape)]
        return view.reshape(*shape, -1).reduce(self.kind).reshape(*shape)


@dataclass(frozen=True)
class BatchNorm(Block):
    """Operands: x, gain, bias, mean, variance. Constant folding leaves a multiply and an add."""

    eps: float

    def define(self, *operands: Value) -> Value:
        x, gain, bias, mean, variance = operands
        scale = gain * (variance + self.eps).map("rsqrt")
        shift = bias - mean * scale
        return x * _per_channel(scale, x) + _per_channel(shift, x)
