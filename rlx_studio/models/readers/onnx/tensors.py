"""ONNX tensors during translation: their three representations, element types and casts."""

import math
from typing import Any

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import Expand
from rlx_studio.ir.types import DType
from rlx_studio.ir.weights import Literal, Weight
from rlx_studio.models.readers import integers
from rlx_studio.models.readers.onnx.constant_folding import ConstantEvaluator

Tensor = np.ndarray[Any, Any] | Weight | Value
"""Known on the host, a weight that has not been read, or computed when the graph runs."""

LARGEST = float(np.finfo(np.float32).max)

COMPUTED = {
    **dict.fromkeys(["float32", "float16", "bfloat16", "float64"], DType.F32),
    **dict.fromkeys(["int32", "int64"], DType.I32),
    "bool": DType.BOOL,
}
"""By the name of a NumPy type, what a graph computes it in."""

_ON_HOST: dict[DType, np.dtype[Any]] = {
    DType.F32: np.dtype(np.float32),
    DType.I32: np.dtype(np.int64),
    DType.BOOL: np.dtype(np.bool_),
}

SMALL = 8
"""Float initializers up to this size are known on the host, since they may be scales or bounds."""


class UnsupportedError(StudioError):
    """Valid ONNX that Studio cannot run."""


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(f"Studio does not support {what}")


def numpy_type(element: int) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(element)
    except KeyError:
        raise StudioError(f"{element} is not an ONNX element type") from None
    return dtype


def is_weight(proto: onnx.TensorProto) -> bool:
    floats = COMPUTED.get(numpy_type(proto.data_type).name) is DType.F32
    return floats and math.prod(proto.dims) > SMALL


def computed(dtype: np.dtype[Any]) -> DType:
    if dtype.name not in COMPUTED:
        raise unsupported(f"tensors of type {'string' if dtype.hasobject else dtype.name}")
    return COMPUTED[dtype.name]


def host_type(tensor: Tensor) -> np.dtype[Any]:
    """The type that a known tensor needs in order to stand beside this one."""
    if isinstance(tensor, np.ndarray):
        dtype: np.dtype[Any] = tensor.dtype
        return dtype
    kind = tensor.type.dtype if isinstance(tensor, Value) else DType.F32
    return _ON_HOST[kind]


def lift(builder: Builder, tensor: Tensor, name: str = "constant") -> Value:
    """A tensor as a node. Each use gets its own, so that a layer holds all of its constants."""
    if isinstance(tensor, Value):
        return tensor
    if isinstance(tensor, Weight):
        return builder.add(Param(tensor), name=tensor.name)
    is_narrow = (
        isinstance(builder, ConstantEvaluator) and tensor.dtype.kind in "iu" and tensor.itemsize < 8
    )
    dtype = DType.I32 if is_narrow else computed(tensor.dtype)
    if not tensor.size:
        raise unsupported("computing with an empty tensor")
    if isinstance(builder, ConstantEvaluator):
        return builder.known(tensor, dtype)
    if dtype is DType.I32 and (outside := tensor[tensor != tensor.astype(np.int32)]).size:
        raise unsupported(f"integers beyond 32 bits, such as {outside[0]}")
    first = tensor.flat[0]
    if tensor.size == 1 or (tensor.size > SMALL and (tensor == first).all()):
        number = float(first) if dtype is DType.F32 else int(first)
        return expanded(builder.constant(number, dtype), *tensor.shape)
    if dtype is DType.I32:
        return integers.literal(builder, tensor, name)
    return cast(lift(builder, Literal.of(name, tensor)), dtype)


def cast(x: Value, dtype: DType) -> Value:
    if x.type.dtype is dtype:
        return x
    return x.map("eq", 0).map("not") if dtype is DType.BOOL else x.map(f"to_{dtype}")


def reshaped(x: Value, *shape: int) -> Value:
    return x if x.shape == shape else x.reshape(*shape)


def expanded(x: Value, *shape: int) -> Value:
    return x if x.shape == shape else x.apply(Expand(shape))


def permuted(x: Value, *order: int) -> Value:
    return x if list(order) == sorted(order) == list(range(len(x.shape))) else x.transpose(*order)
