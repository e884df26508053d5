"""Convolutions and pools, over any number of spatial axes."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from rlx_studio.ir.builder import Value
from rlx_studio.ir.spatial import Conv, Padding, Pool
from rlx_studio.ir.types import Array, Dims
from rlx_studio.limits import SIZE
from rlx_studio.models.readers.onnx.ops.table import op, ops, require
from rlx_studio.models.readers.onnx.ops.views import flattened, moved, padded
from rlx_studio.models.readers.onnx.tensors import UnsupportedError, lift

Ints = Sequence[int]


class _Axis(NamedTuple):
    """A window's walk along one axis."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    def padded_by(self, total: int, auto_pad: str) -> "_Axis":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)

    def rounded_up(self) -> "_Axis":
        """Padded for a last, partial window, unless that would start beyond the input."""
        reach = self.before + self.length
        last = -(-(reach + self.after - self.span) // self.stride) * self.stride
        return (
            self._replace(after=max(self.after, last + self.span - reach)) if last < reach else self
        )

    def counts(self, low: int, high: int) -> Array:
        """For each window, how many of its taps fall from `low` up to `high`."""
        starts = np.arange(-self.before, self.length + self.after - self.span + 1, self.stride)
        taps = starts[:, None] + self.dilation * np.arange(self.taps)
        return np.asarray(((low <= taps) & (taps < high)).sum(axis=1))


def _axes(
    x: Value, size: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> Iterator[_Axis]:
    require("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    rank = len(size)
    ones, pads = [1] * rank, pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    columns = x.shape[2:], size, strides or ones, dilations or ones, pads[:rank], pads[rank:]
    for axis in map(_Axis._make, zip(*columns, strict=True)):
        SIZE.check(max(map(abs, axis[1:])), "its window")
        total = (axis.length - 1) // axis.stride * axis.stride + axis.span - axis.length
        yield axis.padded_by(max(0, total), auto_pad) if "SAME" in auto_pad else axis


def _walk(axes: Sequence[_Axis]) -> tuple[Dims, Padding, Dims]:
    _, _, strides, dilations, before, after = zip(*axes, strict=True)
    return strides, tuple(zip(before, after, strict=True)), dilations


@op("Conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    axes = list(_axes(x, weight.shape[2:], strides, dilations, pads, auto_pad))
    return x.apply(Conv(*_walk(axes), group), weight, *filter(None, [bias]))


@op("ConvTranspose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    axes = list(_axes(x, weight.shape[2:], strides, dilations, pads, auto_pad))
    margins = [(0, 0), (0, 0)]
    for i, axis in enumerate(axes):
        extra = output_padding[i] if output_padding else 0
        if output_shape or "SAME" in auto_pad:
            length = output_shape[i - len(axes)] if output_shape else axis.length * axis.stride
            surplus = (axis.length - 1) * axis.stride + axis.span + extra - length
            axis = (
                axis.padded_by(surplus, auto_pad)
                if surplus > 0
                else axis._replace(before=0, after=surplus)
            )
        margins.append((-axis.before, extra - axis.after))
    by_group = weight.reshape(group, -1, *weight.shape[1:])
    tiles = all(axis.taps == axis.span == axis.stride for axis in axes)
    y = padded((_tiled if tiles else _overlapped)(x, by_group, axes), margins)
    return y + bias.reshape(-1, *[1] * len(axes)) if bias else y


def _tiled(x: Value, weight: Value, axes: Sequence[_Axis]) -> Value:
    """Where windows just meet, each input place makes one tile of the output."""
    batch, groups, rank = x.shape[0], weight.shape[0], len(axes)
    filters = flattened(weight, 2).transpose(0, 2, 1)
    places = x.reshape(batch, groups, weight.shape[1], -1).transpose(0, 1, 3, 2)
    tiles = filters.matmul(places).reshape(batch, -1, *weight.shape[3:], *x.shape[2:])
    order = (axis for i in range(2, 2 + rank) for axis in (i + rank, i))
    return tiles.transpose(0, 1, *order).reshape(batch, -1, *(a.length * a.taps for a in axes))


def _overlapped(x: Value, weight: Value, axes: Sequence[_Axis]) -> Value:
    """A convolution, by the mirrored filters, of the input with zeros between its places."""
    groups, inputs, _, *size = weight.shape
    filters = moved(weight, [2], 1).reshape(-1, inputs, *size)
    for i, axis in enumerate(axes, 2):
        filters = x.builder.concat([filters.narrow(i, n, 1) for n in range(axis.taps)][::-1], i)
    apart = x.reshape(*x.shape[:2], *(n for axis in axes for n in (axis.length, 1)))
    gaps = [(0, 0), (0, 0), *((0, n) for axis in axes for n in (0, axis.stride - 1))]
    spread = padded(apart, gaps).reshape(*x.shape[:2], *(a.length * a.stride for a in axes))
    margins = [(0, 0), (0, 0), *((axis.span - 1, axis.span - axis.stride) for axis in axes)]
    dilations = tuple(axis.dilation for axis in axes)
    return padded(spread, margins).apply(Conv((1,) * len(axes), (), dilations, groups), filters)


@op("MaxPool")
def max_pool(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Value:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    walk = _walk([axis.rounded_up() if ceil_mode else axis for axis in axes])
    return x.apply(Pool("max", tuple(kernel_shape), *walk))


@op("AveragePool")
def average_pool(
    x: Value,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """`Pool` counts every tap, so windows that count fewer are scaled up."""
    axes, correction = [], np.ones(())
    for axis in _axes(x, kernel_shape, strides, dilations, pads, auto_pad):
        axes.append(axis.rounded_up() if ceil_mode else axis)
        if count_include_pad and axis.dilation > 1 and axes[-1] != axis:
            raise UnsupportedError("ceil_mode with count_include_pad and dilations")
        before, after = (axis.before, axis.after) if count_include_pad else (0, 0)
        counts = np.maximum(axes[-1].counts(-before, axis.length + after), 1)
        correction = np.multiply.outer(correction, axis.taps / counts)
    y = x.apply(Pool("mean", tuple(kernel_shape), *_walk(axes)))
    return y if (correction == 1).all() else y * lift(x.builder, correction, "pool_scale")


def global_pool(x: Value, kind: Literal["max", "mean"]) -> Value:
    return x.apply(Pool(kind, x.shape[2:], (1,) * len(x.shape[2:])))


ops(
    GlobalAveragePool=lambda x: global_pool(x, "mean"),
    GlobalMaxPool=lambda x: global_pool(x, "max"),
)
