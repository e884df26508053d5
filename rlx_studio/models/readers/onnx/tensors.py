"""ONNX tensors during translation: their representations, element types and casts."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import Expand
from rlx_studio.ir.quantised import Whole
from rlx_studio.ir.types import Dims, DType
from rlx_studio.ir.weights import Literal, Weight
from rlx_studio.models.readers import integers
from rlx_studio.models.readers.onnx.constant_folding import ConstantEvaluator
from rlx_studio.models.readers.onnx.packed import Codes, centred


@dataclass(frozen=True)
class TensorList:
    """ONNX's sequence."""

    items: tuple["Typed", ...]
    shape: Dims = ()


Tensor = np.ndarray[Any, Any] | Weight | Value | TensorList
"""Known on the host, a weight that has not been read, computed when the graph runs, or a list."""


class Typed(NamedTuple):
    """What a name in the file stands for."""

    tensor: Tensor
    dtype: np.dtype[Any]
    """As the file has it, which may be wider or narrower than what the graph computes in."""

    @classmethod
    def of(cls, tensor: Tensor, dtype: np.dtype[Any] | None = None) -> "Typed":
        is_plain = dtype is None or isinstance(tensor, np.ndarray)
        return cls(tensor, host_type(tensor) if is_plain else np.dtype(dtype))


NARROW = {
    **{f"uint{bits}": range(2**bits) for bits in (4, 8, 16)},
    **{f"int{bits}": range(-(2**bits) // 2, 2**bits // 2) for bits in (4, 8, 16)},
}
"""The integer types that are narrower than a graph's, each with its values."""

CODE_BITS = {"int4": 4, "uint4": 4, "int8": 8, "uint8": 8}
"""The types that a quantised weight may have."""

LARGEST = float(np.finfo(np.float32).max)

COMPUTED = {
    **dict.fromkeys(["float32", "float16", "bfloat16", "float64"], DType.F32),
    **dict.fromkeys(["int32", "int64", *NARROW], DType.I32),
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
    """Valid ONNX that Studio cannot run. `what` is the form of an op that stands in the way."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what

    def __str__(self) -> str:
        return f"Studio does not support {self.what}"


def numpy_type(element: int) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(element)
    except KeyError:
        raise StudioError(f"{element} is not an ONNX element type") from None
    return dtype


def is_weight(proto: onnx.TensorProto) -> bool:
    name = numpy_type(proto.data_type).name
    is_matrix_of_codes = name in CODE_BITS and len(proto.dims) > 1
    return (COMPUTED.get(name) is DType.F32 or is_matrix_of_codes) and math.prod(proto.dims) > SMALL


def computed(dtype: np.dtype[Any]) -> DType:
    if dtype.name not in COMPUTED:
        raise UnsupportedError(f"tensors of type {'string' if dtype.hasobject else dtype.name}")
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
    if isinstance(tensor, TensorList):
        raise UnsupportedError("a sequence")
    if isinstance(tensor, Codes):
        return centred(builder, tensor).apply(Whole())
    if isinstance(tensor, Weight):
        return builder.add(Param(tensor), name=tensor.name)
    fits_on_host = isinstance(builder, ConstantEvaluator) and tensor.dtype == np.uint32
    dtype = DType.I32 if fits_on_host else computed(tensor.dtype)
    if not tensor.size:
        raise UnsupportedError("computing with an empty tensor")
    if isinstance(builder, ConstantEvaluator):
        return builder.known(tensor, dtype)
    if tensor.dtype.name in NARROW:
        tensor = tensor.astype(np.int32)
    if dtype is DType.I32 and (outside := tensor[tensor != tensor.astype(np.int32)]).size:
        raise UnsupportedError(f"integers beyond 32 bits, such as {outside[0]}")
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
    if isinstance(x.op, Whole) and dtype is DType.F32:
        return x.operands[0]
    return x.map("eq", 0).map("not") if dtype is DType.BOOL else x.map(f"to_{dtype}")


def reshaped(x: Value, *shape: int) -> Value:
    return x if x.shape == shape else x.reshape(*shape)


def expanded(x: Value, *shape: int) -> Value:
    return x if x.shape == shape else x.apply(Expand(shape))


def permuted(x: Value, *order: int) -> Value:
    return x if list(order) == sorted(order) == list(range(len(x.shape))) else x.transpose(*order)
