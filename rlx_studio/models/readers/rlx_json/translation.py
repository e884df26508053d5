"""Translation of an RLX graph to HIR, for one binding of its dynamic dimensions."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache

import ml_dtypes
import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow.hir_module import converted
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.graph import Graph, Op
from rlx_studio.ir.leaves import Constant, Param
from rlx_studio.ir.opaque import Opaque
from rlx_studio.ir.primitives import Expand
from rlx_studio.ir.types import DType, ShapeError, Type
from rlx_studio.ir.weights import Literal
from rlx_studio.models.readers import integers
from rlx_studio.models.readers.rlx_json.blocks import BLOCKS
from rlx_studio.models.readers.rlx_json.document import Document, Entry, Symbol, SymbolValues
from rlx_studio.models.readers.rlx_json.entry_context import EntryContext, UnsupportedFormError
from rlx_studio.models.readers.rlx_json.generated_values import unread_weight, with_suitable_weights
from rlx_studio.models.readers.rlx_json.primitives import POINTWISE, PRIMITIVES
from rlx_studio.models.readers.rlx_json.scopes import scoped_names

_TRANSLATIONS = PRIMITIVES | BLOCKS
_LAYOUTS: dict[str, type[np.generic]] = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "F64": np.float64,
    "I8": np.int8,
    "I16": np.int16,
    "I32": np.int32,
    "I64": np.int64,
    "U8": np.uint8,
    "U32": np.uint32,
    "Bool": np.bool_,
}
_COMPUTED_AS = {"I": DType.I32, "U": DType.I32, "Bool": DType.BOOL}

_signature = cache(inspect.signature)


def translate(document: Document, binding: SymbolValues, guarded: bool = False) -> Graph:
    """A `guarded` graph has more outputs, which tell whether an integer overflowed."""
    wide: dict[int, integers.WideInteger] = {}
    builder, values = Builder(document.name), list[Value]()
    views: dict[str, dict[tuple[Op, int], Value]] = defaultdict(dict)
    for entry, (scope, name) in zip(document.entries, scoped_names(document), strict=True):
        dtype = _COMPUTED_AS.get(entry.dtype.rstrip("0123456789"), DType.F32)
        context = EntryContext(builder, name, entry.shape(binding), dtype, views[scope])
        start, title = len(builder.nodes), f"{document.path}: node {entry.id} ({entry.op})"
        try:
            with builder.scope(scope):
                operands = [values[x] for x in entry.inputs]
                if entry.op not in POINTWISE:
                    sources = [document.entries[x] for x in entry.inputs]
                    operands = list(map(_full_size, operands, sources))
                values.append(_node(context, entry, operands))
        except (ShapeError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise StudioError(f"{title}: {error}") from error
        if guarded and entry.dtype == "I64":
            wide |= dict.fromkeys(range(start, len(builder.nodes)), integers.WideInteger(title))
    outputs = {
        f"output_{index}" if index else "output": _full_size(values[x], document.entries[x])
        for index, x in enumerate(document.outputs)
    }
    outputs |= integers.overflow_flags(builder, wide)
    return with_suitable_weights(builder.finish(outputs), binding[Symbol.PAST])


def _node(context: EntryContext, entry: Entry, operands: list[Value]) -> Value:
    """What cannot be translated stays in the graph under its own name."""
    builder, start = context.builder, len(context.builder.nodes)
    try:
        if entry.dtype not in _LAYOUTS:
            raise UnsupportedFormError(f"values of type {entry.dtype}")
        match entry.op:
            case "Input":
                return builder.input(entry.name, Type(context.shape, context.dtype))
            case "Param":
                return builder.add(Param(unread_weight(entry.name, context.shape)))
            case "Constant":
                return _constant(context, entry)
            case op if op in _TRANSLATIONS:
                return _as_declared(
                    context, entry, _apply(_TRANSLATIONS[op], context, entry, operands)
                )
        raise UnsupportedFormError
    except UnsupportedFormError as form:
        del builder.nodes[start:]
        context.views.clear()
        opaque = Opaque(entry.op, context.shape, context.dtype, str(form))
        return builder.add(opaque, *operands, name=context.name)


def _apply(
    translation: Callable[..., Value], context: EntryContext, entry: Entry, operands: list[Value]
) -> Value:
    """An attribute from a later release may change the op's meaning, unless it is unset."""
    signature, attributes = _signature(translation), {}
    for name, value in entry.attributes.items():
        if name in signature.parameters:
            attributes[name] = value
        elif value:
            raise UnsupportedFormError(f"the attribute {name}")
    signature.bind(context, *operands, **attributes)
    return translation(context, *operands, **attributes)


def _as_declared(context: EntryContext, entry: Entry, result: Value) -> Value:
    """Upstream's shapes are exact only where static, and may flatten an op's leading axes."""
    pairs = zip(entry.dims, result.shape, strict=False)
    fits = all(isinstance(dim, Symbol) or dim == length for dim, length in pairs)
    if len(entry.dims) == len(result.shape) and fits:
        return result
    if len(entry.dims) != len(result.shape) and math.prod(context.shape) == result.type.size:
        return result.reshape(*context.shape)
    raise UnsupportedFormError(
        f"a result of {list(context.shape)} in place of {list(result.shape)}"
    )


def _constant(context: EntryContext, entry: Entry) -> Value:
    """One that repeats a single number stays a scalar until an op needs its shape."""
    data = np.frombuffer(bytes(list(entry.attributes["data"])), _LAYOUTS[entry.dtype])
    numbers = data.astype(np.float64).reshape(context.shape)
    if context.dtype is DType.I32 and (data != data.astype(np.int32)).any():
        raise UnsupportedFormError("integers beyond 32 bits")
    if len(np.unique(numbers)) == 1:
        return context.builder.constant(
            numbers.astype(context.dtype.numpy).flat[0].item(), context.dtype
        )
    if context.dtype is DType.I32:
        return integers.literal(context.builder, data.reshape(context.shape), f"constant{entry.id}")
    literal = Literal.of(f"constant{entry.id}", numbers)
    return converted(context.builder.add(Param(literal)), context.dtype)


def _full_size(value: Value, source: Entry) -> Value:
    is_scalar = isinstance(value.builder.nodes[value.id].op, Constant)
    return value.apply(Expand(source.dims)) if is_scalar and source.dims else value
