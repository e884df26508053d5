"""Op schemas, function bodies and reference evaluation, from the `onnx` package."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx

from rlx_studio.errors import StudioError
from rlx_studio.ir.types import Array
from rlx_studio.limits import HOST_VALUES
from rlx_studio.models.readers.onnx.tensors import (
    SMALL,
    Tensor,
    Typed,
    UnsupportedError,
    host_type,
    numpy_type,
)
from rlx_studio.models.readers.onnx.validation import messages

OLDEST_OPSET = 7

BY_DEFINITION = ("Attention", "MeanVarianceNormalization", "RotaryEmbedding")
"""The ops that are replaced by the graph that the standard defines them as."""

_RANDOM = ("Bernoulli", "Multinomial", "Random")
_SIZED_BY_VALUES = ("ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Resize", "Tile")


def op_name(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")


def opset_of(model: onnx.ModelProto | onnx.FunctionProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)


def is_outdated(node: onnx.NodeProto, opset: int) -> bool:
    """Whether the op has changed between this opset and the oldest that Studio knows."""
    name = op_name(node)
    if opset >= OLDEST_OPSET or not onnx.defs.has(name, OLDEST_OPSET):
        return False
    return bool(onnx.defs.get_schema(name, OLDEST_OPSET).since_version > opset)


def runs_on_host(node: onnx.NodeProto) -> bool:
    name = op_name(node)
    makes_a_container = "Sequence" in name or name.startswith("Optional")
    return onnx.defs.has(name) and not name.startswith(_RANDOM) and not makes_a_container


def result_types(
    node: onnx.NodeProto, operands: Sequence[np.dtype[Any] | None], opset: int
) -> list[np.dtype[Any] | None]:
    """Of each output, where the op's schema ties it to an operand's type or allows only one."""
    if not onnx.defs.has(op_name(node)):
        return [None] * len(node.output)
    if node.op_type == "Cast":
        return [numpy_type(onnx.helper.get_node_attr_value(node, "to"))]
    rules = _type_rules(node.op_type, opset)
    chosen = (rules[min(place, len(rules) - 1)] for place in range(len(node.output)))
    given = dict(enumerate(operands))
    return [given.get(rule) if isinstance(rule, int) else rule for rule in chosen]


@cache
def _type_rules(op: str, opset: int) -> list[int | np.dtype[Any] | None]:
    """For each output: the place of the operand whose type it has, or its type."""
    schema = (
        onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else onnx.defs.get_schema(op)
    )
    inputs = [x.type_str for x in schema.inputs]
    fixed = {"tensor(bool)": np.dtype(np.bool_), "tensor(int64)": np.dtype(np.int64)}
    places = {name: place for place, name in reversed(list(enumerate(inputs)))}
    return [fixed.get(" ".join(x.types), places.get(x.type_str)) for x in schema.outputs]


def evaluate(node: onnx.NodeProto, operands: Sequence[Any], opset: int) -> list[Array]:
    """A node whose operands are all known, by the standard's reference implementation.

    That knows little of older opsets, so it is only for what Studio's own ops do not take.
    """
    from onnx.reference import ReferenceEvaluator

    if any(getattr(part, "external_data", None) for part in messages(node)):
        # No check of its folder would see it.
        raise UnsupportedError("an attribute in external data")
    arrays = {name: array for name, array in zip(node.input, operands, strict=True) if name}
    ends = ([onnx.ValueInfoProto(name=x) for x in names] for names in (arrays, node.output))
    graph = onnx.helper.make_graph([node], "", *ends)
    try:
        HOST_VALUES.check(_result_size(node, arrays, opset), "its result")
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, arrays)
    except Exception as error:  # It raises whatever NumPy does, and kinds of its own.
        raise StudioError(str(error.__cause__ or error).partition("\n")[0]) from error
    return [np.asarray(result) for result in results]


def _result_size(node: onnx.NodeProto, arrays: dict[str, Array], opset: int) -> int:
    """How many values a node will give, or 0 where it plainly gives few."""
    combinations = math.prod(arrays[name].size for name in node.input if name)
    if node.op_type not in _SIZED_BY_VALUES and combinations <= HOST_VALUES.most:
        return 0
    operands = [Typed.of(arrays[name]) if name else None for name in node.input]
    results = inferred_types(node, operands, opset).values()
    return sum(math.prod(x.dim_value for x in result.tensor_type.shape.dim) for result in results)


def inferred_types(
    node: onnx.NodeProto, operands: Sequence[Typed | None], opset: int
) -> dict[str, onnx.TypeProto]:
    """Of whichever outputs the standard can tell."""
    named = {name: x for name, x in zip(node.input, operands, strict=True) if x}
    try:
        types = {name: _type(*operand) for name, operand in named.items()}
        small = {
            name: onnx.numpy_helper.from_array(x)
            for name, (x, _) in named.items()
            if isinstance(x, np.ndarray) and x.size <= 2 * SMALL
        }
        schema = onnx.defs.get_schema(op_name(node), opset)
        imports = [onnx.helper.make_opsetid("", opset)]
        return dict(
            onnx.shape_inference.infer_node_outputs(schema, node, types, small, None, imports)
        )
    except Exception:  # Each kind of C++ exception arrives as a kind of its own.
        return {}


def definition(
    node: onnx.NodeProto, operands: Sequence[Tensor | None], opset: int
) -> onnx.FunctionProto:
    """The standard's graph for this node, with its attributes filled in."""
    if not onnx.defs.has(node.op_type, opset):
        raise StudioError(f"opset {opset} has no such op")
    schema = onnx.defs.get_schema(node.op_type, opset)
    function = onnx.FunctionProto()
    if schema.has_context_dependent_function:
        version = min(schema.context_dependent_function_opset_versions)
        types = [_type(operand).SerializeToString() for operand in operands]
        function.ParseFromString(
            schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        )
    else:
        function.CopyFrom(schema.function_body)
    given = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    given |= {attribute.name: attribute for attribute in node.attribute}
    for attribute in (x for part in function.node for x in part.attribute if x.ref_attr_name):
        name = attribute.name
        attribute.CopyFrom(given[attribute.ref_attr_name])
        attribute.name = name
    return function


def _type(tensor: Tensor | None, dtype: np.dtype[Any] | None = None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    element = onnx.helper.np_dtype_to_tensor_dtype(dtype or host_type(tensor))
    return onnx.helper.make_tensor_type_proto(element, tensor.shape)
