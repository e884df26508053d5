"""Resizing, an axis at a time: a lookup of the nearest sample, or a blend of those nearby."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import Array
from rlx_studio.models.readers.onnx.ops.table import Known, OpContext, axes_of, op, require
from rlx_studio.models.readers.onnx.ops.views import from_last, picked, to_last
from rlx_studio.models.readers.onnx.tensors import lift

_TIE = 1e-6
"""ONNX Runtime takes a place this close to halfway as halfway."""

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@op("Resize")
def resize(
    x: Value,
    roi: Known | None = None,
    scales: Known | None = None,
    sizes: Known | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    context: OpContext,
) -> Value:
    if context.opset < 11:
        scales, coordinate_transformation_mode = roi, "asymmetric"
    require("mode", mode, ("nearest", "linear", "cubic"))
    require("nearest_mode", nearest_mode, _NEAREST)
    along = axes_of(axes, len(x.shape))
    lengths = np.array([x.shape[axis] for axis in along])
    targets = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    if targets[1] == lengths.tolist():  # As in ONNX Runtime, whatever the scales are.
        return x
    for axis, scale, size in zip(along, *targets, strict=True):
        length = x.shape[axis]
        if (scale, size) == (1, length):
            continue
        precision = np.float32 if mode == "nearest" else np.float64
        places = _places(coordinate_transformation_mode, length, precision(scale), size)
        if mode == "nearest":
            if context.opset < 11:  # The standard leaves this open, and ONNX Runtime does so.
                nearest_mode = "ceil" if scale < 1 else "floor"
            x = picked(x, axis, _NEAREST[nearest_mode](places).clip(0, length - 1).astype(int))
            continue
        kernel = _triangle if mode == "linear" else partial(_cubic, a=cubic_coeff_a)
        matrix = _blend(kernel, places, length, min(scale, 1) if antialias else 1, exclude_outside)
        (ids, weights), rows = _taps(matrix), to_last(x, axis)
        near = picked(rows, len(x.shape) - 1, ids.ravel()).reshape(*rows.shape[:-1], *ids.shape)
        blended = (near * lift(x.builder, weights, "resize")).reduce("sum")
        x = from_last(blended.reshape(*rows.shape[:-1], size), axis)
    return x


@op("Upsample")
def upsample(x: Value, scales: Known, *, mode: str = "nearest", context: OpContext) -> Value:
    return resize(x, scales, mode=mode, context=context._replace(opset=10))


def _targets(
    lengths: Array, scales: Array | None, sizes: Array | None, policy: str
) -> tuple[list[float], list[int]]:
    """The scale and the new length of each axis."""
    require("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    if scales is not None and scales.size:
        sizes = np.floor(lengths.astype(np.float32) * scales.astype(np.float32))
    elif sizes is None:
        raise StudioError("it has neither scales nor sizes")
    else:
        scales = sizes / lengths
        if policy != "stretch":
            scales = np.full_like(scales, scales.min() if policy == "not_larger" else scales.max())
            sizes = np.floor(scales * lengths + 0.5)
    return scales.tolist(), sizes.astype(int).tolist()


def _places(mode: str, length: int, scale: np.floating, size: int) -> Array:
    """Where in the input each output sample lies, in the scale's precision.

    A scale such as 0.6 is no float, so the rounding of each step decides which sample is nearest.
    In f32 and in this order, they are the samples that ONNX Runtime and PyTorch pick.
    """
    index, exact = np.arange(size, dtype=scale.dtype), length * scale
    centred = (index + 0.5) / scale - 0.5
    symmetric = length / 2 * (1 - size / exact) + (np.arange(size) + 0.5) / scale - 0.5
    modes = {
        "half_pixel": centred,
        "half_pixel_symmetric": symmetric.astype(scale.dtype),
        "pytorch_half_pixel": centred * (size > 1),
        "align_corners": index * (length - 1) / max(size - 1, 1),
        "asymmetric": index / scale,
        "tf_half_pixel_for_nn": (index + 0.5) / scale,
    }
    require("coordinate_transformation_mode", mode, modes)
    return np.asarray(modes[mode], np.float64).round(9)  # so that a blend on a sample has one tap


def _triangle(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def _cubic(distance: Array, a: float) -> Array:
    near, far = (
        np.polyval([a + 2, -a - 3, 0, 1], distance),
        a * np.polyval([1, -5, 8, -4], distance),
    )
    return np.select([distance <= 1, distance < 2], [near, far])


def _blend(
    kernel: Callable[[Array], Array], places: Array, length: int, sharpness: float, inside: int
) -> Array:
    """`[size, length]`. Taps beyond the ends repeat the edge, or are left out if `inside`."""
    reach = int(2 / sharpness) + 1
    taps = np.floor(places).astype(int)[:, None] + np.arange(-reach, reach + 1)
    weights, nearest = kernel(np.abs(taps - places[:, None]) * sharpness), taps.clip(0, length - 1)
    if inside:
        weights = weights * (taps == nearest)
    matrix = np.zeros((len(places), length))
    np.add.at(matrix, (np.arange(len(places))[:, None], nearest), weights)
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))


def _taps(matrix: Array) -> tuple[Array, Array]:
    """The samples that each row blends, and their weights. A row with fewer than the others takes
    its heaviest several times: a weight of 0 would make NaN of an infinite sample."""
    ids = np.argsort(-np.abs(matrix), axis=1)[:, : np.count_nonzero(matrix, axis=1).max()]
    ids = np.where(np.take_along_axis(matrix, ids, 1), ids, ids[:, :1])
    heaviest = ids == ids[:, :1]
    shares = np.where(heaviest, heaviest.sum(1, keepdims=True), 1)
    return ids, np.take_along_axis(matrix, ids, 1) / shares
