"""What stands for a node that has no translation: opaque boxes, with the shapes of its results."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.opaque import Opaque
from rlx_studio.ir.types import Dims, DType
from rlx_studio.models.model import DEFAULT_TOKENS
from rlx_studio.models.readers.onnx.definitions import inferred_types, op_name
from rlx_studio.models.readers.onnx.tensors import COMPUTED, TensorList, Typed, lift, numpy_type

_MAX_OPERANDS = 6
"""A box with more reads them through others, so that each fits one launch's bindings."""


def stand_ins(
    builder: Builder,
    node: onnx.NodeProto,
    operands: Sequence[Typed | None],
    opset: int,
    declared: Mapping[str, onnx.TypeProto],
    reason: str,
    computed: Sequence[Typed] = (),
) -> list[Typed]:
    """A result's type is what the standard infers, or the file declares, or failing both a guess.

    `computed` is what the node's bodies gave. A result that is surely empty needs no box.
    """
    given = [x for x in operands if x]
    inferred = inferred_types(node, operands, opset)
    results = []
    for place, name in enumerate(node.output):
        types = [x[name].tensor_type for x in (inferred, declared) if name in x]
        like = computed[place] if place < len(computed) else next(iter(given), None)
        element = next((x.elem_type for x in types if x.elem_type), 0)
        dtype = numpy_type(element) if element else like.dtype if like else np.dtype(np.float32)
        shapes = [x.shape for x in types if x.HasField("shape")]
        shape, guessed = _shape(node, shapes, like.tensor.shape if like else ())
        if 0 in shape and not guessed:
            results.append(Typed(np.empty(shape, dtype), dtype))
            continue
        kind = COMPUTED.get(dtype.name, DType.F32)
        op = Opaque(op_name(node), tuple(max(n, 1) for n in shape), kind, reason, guessed)
        results.append(Typed(box(builder, op, [*given, *computed]), dtype))
    return results


def box(builder: Builder, op: Opaque, operands: Sequence[Typed]) -> Value:
    values = []
    for operand in operands:
        for each in operand.tensor.items if isinstance(operand.tensor, TensorList) else [operand]:
            with suppress(StudioError):  # A constant that no graph can hold is left out.
                values.append(lift(builder, each.tensor))
    values = list(dict.fromkeys(values)) or [builder.constant(0)]
    while len(values) > _MAX_OPERANDS:
        values[:_MAX_OPERANDS] = [builder.add(op, *values[:_MAX_OPERANDS])]
    return builder.add(op, *values)


def _shape(
    node: onnx.NodeProto, shapes: Sequence[onnx.TensorShapeProto], like: Dims
) -> tuple[Dims, bool]:
    """The shape, and whether any of it is a guess."""
    if not shapes:
        return like, True
    rank = len(shapes[0].dim)
    axes = zip(*(x.dim for x in shapes if len(x.dim) == rank), strict=True)
    known = [
        next((x.dim_value for x in axis if x.HasField("dim_value") and x.dim_value >= 0), None)
        for axis in axes
    ]
    if len(like) == rank and node.op_type not in ("NonZero", "ConstantOfShape"):
        guesses = like
    else:
        most = math.prod(like) if node.op_type in ("NonZero", "Reshape") else DEFAULT_TOKENS
        guesses = (*[1] * (rank - 1), most)
    return tuple(y if x is None else x for x, y in zip(known, guesses, strict=False)), None in known
