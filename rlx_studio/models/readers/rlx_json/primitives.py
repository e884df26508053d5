"""Upstream's primitives. Each function takes the op's operands, and its attributes by name."""

from collections.abc import Callable, Sequence
from typing import Any

from rlx_studio.flow.hir_module import converted
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm, Softmax
from rlx_studio.ir.leaves import Constant
from rlx_studio.ir.primitives import Expand, Gather, Reduce, Strided
from rlx_studio.ir.spatial import Conv
from rlx_studio.ir.types import DType, strides
from rlx_studio.models.readers.integers import integer_power, order_reversed, row_mean
from rlx_studio.models.readers.rlx_json.document import variant
from rlx_studio.models.readers.rlx_json.entry_context import (
    EntryContext,
    UnsupportedFormError,
    choice,
    transposed,
)

_SAME_NAME = "Gelu Silu Relu Sigmoid Tanh Exp Log Sqrt Rsqrt Neg Abs Sin Cos Tan Atan Round"
ACTIVATIONS = {name: name.lower() for name in _SAME_NAME.split()} | {"GeluApprox": "gelu_approx"}
_BINARY = {name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow")}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "Eq": lambda a, b: a.map("eq", b),
    "Ne": lambda a, b: a.map("eq", b).map("not"),
    "Lt": lambda a, b: a.map("lt", b),
    "Le": lambda a, b: a.map("le", b),
    "Gt": lambda a, b: b.map("lt", a),
    "Ge": lambda a, b: b.map("le", a),
}
_REDUCTIONS = {"Sum": "sum", "Mean": "mean", "Max": "max", "Min": "max"}
_CASTS = {
    **dict.fromkeys(("F16", "BF16", "F32", "F64"), DType.F32),
    **dict.fromkeys(("I32", "I64"), DType.I32),
    "Bool": DType.BOOL,
}


def activation(context: EntryContext, x: Value, *, kind: str) -> Value:
    return converted(x, DType.F32).map(choice(ACTIVATIONS, kind), name=context.name)


def binary(context: EntryContext, a: Value, b: Value, *, kind: str) -> Value:
    function = choice(_BINARY, kind)
    dtype = DType.I32 if context.dtype is DType.I32 else DType.F32
    if dtype is DType.I32 and function == "pow":
        if not isinstance(b.op, Constant) or b.op.value < 0:
            raise UnsupportedFormError("a power of integers, except by one constant natural number")
        return integer_power(converted(a, dtype), int(b.op.value))
    if dtype is DType.I32 and function == "div":
        function = "quotient"
    return converted(a, dtype).map(function, converted(b, dtype), name=context.name)


def compare(context: EntryContext, a: Value, b: Value, *, kind: str) -> Value:
    dtype = DType.I32 if a.type.dtype is b.type.dtype is DType.I32 else DType.F32
    result: Value = choice(_COMPARISONS, kind)(converted(a, dtype), converted(b, dtype))
    return result


def where(context: EntryContext, condition: Value, a: Value, b: Value) -> Value:
    a, b = converted(a, context.dtype), converted(b, context.dtype)
    return converted(condition, DType.BOOL).map("where", a, b, name=context.name)


def cast(context: EntryContext, x: Value, *, to: str) -> Value:
    x = converted(x, choice(_CASTS, to))
    return x.map(f"to_{to.lower()}", name=context.name) if to in ("F16", "BF16") else x


def elementwise_region(
    context: EntryContext,
    *operands: Value,
    chain: list[Any],
    num_inputs: int = 0,
    scalar_input_mask: int = 0,
    input_modulus: Sequence[int] = (),
    prologue: str = "None",
) -> Value:
    """The other attributes repeat what the operands' shapes say."""
    if prologue != "None":
        raise UnsupportedFormError(f"the prologue {prologue}")
    steps: list[Value] = []
    sources = {"Input": operands, "Step": steps}
    for op, parts in map(variant, chain):
        kind, *references = (None, *parts) if op == "Where" else parts
        values = [sources[source][index] for source, index in map(variant, references)]
        attributes = {} if op == "Where" else {"to" if op == "Cast" else "kind": kind}
        steps.append(choice(POINTWISE, op)(context, *values, **attributes))
    return steps[-1]


def matmul(context: EntryContext, a: Value, b: Value) -> Value:
    return context.linear(a, b) if len(b.shape) == 2 else a.matmul(transposed(b), name=context.name)


def layer_norm(
    context: EntryContext, x: Value, gamma: Value, beta: Value, *, eps: float, axis: int = -1
) -> Value:
    _require_last(x, axis)
    return x.apply(LayerNorm(float(eps)), gamma, beta, name=context.name)


def rms_norm(
    context: EntryContext, x: Value, gamma: Value, beta: Value, *, eps: float, axis: int = -1
) -> Value:
    _require_last(x, axis)
    return context.rms_norm(x, gamma, beta, eps)


def softmax(context: EntryContext, x: Value, *, axis: int) -> Value:
    order = _ending_with(x, [axis])
    weights = _ordered(x, order).apply(Softmax(), name=context.name)
    return _ordered(weights, sorted(order, key=order.__getitem__))


def reduce(context: EntryContext, x: Value, *, op: str, axes: list[int], keep_dim: bool) -> Value:
    kind, reduced = Reduce(choice(_REDUCTIONS, op)), {x.axis(axis) for axis in axes}
    kept = [length for axis, length in enumerate(x.shape) if axis not in reduced]
    dtype = DType.I32 if context.dtype is DType.I32 else DType.F32
    rows = _shaped(_ordered(converted(x, dtype), _ending_with(x, axes)), [*kept, -1])
    if op == "Mean" and dtype is DType.I32:
        rows = row_mean(rows)
    else:
        rows = (order_reversed(rows) if op == "Min" else rows).apply(kind, name=context.name)
    with_ones = [1 if axis in reduced else length for axis, length in enumerate(x.shape)]
    return _shaped(order_reversed(rows) if op == "Min" else rows, with_ones if keep_dim else kept)


def attention(
    context: EntryContext,
    q: Value,
    k: Value,
    v: Value,
    *operand: Value,
    num_heads: int,
    head_dim: int,
    mask: object = None,
    mask_kind: object = None,
    score_scale: float | None = None,
    attn_logit_softcap: float | None = None,
) -> Value:
    """HIR says `mask` where MIR says `mask_kind`."""
    if len(q.shape) == 3 and q.shape[-1] != num_heads * head_dim:
        raise UnsupportedFormError(f"{num_heads} heads of {head_dim} in rows of {q.shape[-1]}")
    options = {"scale": score_scale, "softcap": attn_logit_softcap}
    kind = mask or mask_kind
    return context.attention(q, k, v, *operand, head_dim=head_dim, mask_kind=kind, **options)


def rope(
    context: EntryContext,
    x: Value,
    cos: Value,
    sin: Value,
    *,
    head_dim: int,
    n_rot: int,
    style: str = "NeoX",
) -> Value:
    return context.rope(x, cos, sin, head_dim, n_rot, style, context.name)


def gather(context: EntryContext, table: Value, ids: Value, *, axis: int) -> Value:
    """Ids `[B, n]` on axis 1 whose result has the table's rank pick within each sequence."""
    axis, others = table.axis(axis), _ending_with(table, [axis])[:-1]
    rows = _ordered(table, [axis, *others])
    rows = rows.apply(Gather(), converted(ids, DType.I32), name=context.name)
    count = len(ids.shape)
    batched = axis == 1 and count == 2 and len(context.shape) == len(table.shape)
    if batched and ids.shape[0] == table.shape[0]:
        by_id, by_pick, by_sequence, *rest = strides(rows.shape)
        diagonal = (by_id + by_sequence, by_pick, *rest)
        return rows.apply(Strided((*ids.shape, *table.shape[2:]), diagonal))
    order = list(range(len(rows.shape)))
    return _ordered(rows, [*order[count : count + axis], *order[:count], *order[count + axis :]])


def narrow(context: EntryContext, x: Value, *, axis: int, start: int, len: int) -> Value:
    return x.narrow(axis, start, len, name=context.name)


def concat(context: EntryContext, first: Value, *rest: Value, axis: int) -> Value:
    parts = [converted(part, context.dtype) for part in (first, *rest)]
    return context.builder.concat(parts, axis, context.name)


def reshape(context: EntryContext, x: Value, *, new_shape: list[int]) -> Value:
    return x.reshape(*new_shape, name=context.name)


def transpose(context: EntryContext, x: Value, *, perm: list[int]) -> Value:
    return x.transpose(*perm, name=context.name)


def expand(context: EntryContext, x: Value, *, target_shape: list[int]) -> Value:
    """The node's own shape is the target, with its dynamic lengths bound."""
    return x.apply(Expand(context.shape), name=context.name)


def conv(
    context: EntryContext,
    x: Value,
    weight: Value,
    *,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Value:
    if tuple(kernel_size) != weight.shape[2:]:
        raise UnsupportedFormError(f"a kernel of {kernel_size} in weights of {list(weight.shape)}")
    op = Conv(tuple(stride), tuple((pad, pad) for pad in padding), tuple(dilation), groups)
    return x.apply(op, weight, name=context.name)


def _require_last(x: Value, axis: int) -> None:
    if x.axis(axis) != len(x.shape) - 1:
        raise UnsupportedFormError(f"axis {axis}")


def _ending_with(x: Value, axes: Sequence[int]) -> list[int]:
    last = sorted({x.axis(axis) for axis in axes})
    return [axis for axis in range(len(x.shape)) if axis not in last] + last


def _ordered(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == list(range(len(x.shape))) else x.transpose(*order)


def _shaped(x: Value, shape: Sequence[int]) -> Value:
    """Equal leading lengths leave no choice for the last, which may be -1."""
    same = len(shape) == len(x.shape) and tuple(shape[:-1]) == x.shape[:-1]
    return x if same else x.reshape(*shape)


POINTWISE: dict[str, Callable[..., Value]] = {
    "Activation": activation,
    "Binary": binary,
    "Compare": compare,
    "Where": where,
    "Cast": cast,
    "ElementwiseRegion": elementwise_region,
}
PRIMITIVES: dict[str, Callable[..., Value]] = POINTWISE | {
    "MatMul": matmul,
    "LayerNorm": layer_norm,
    "RmsNorm": rms_norm,
    "Softmax": softmax,
    "Reduce": reduce,
    "Attention": attention,
    "Rope": rope,
    "RoPE": rope,
    "Gather": gather,
    "Narrow": narrow,
    "Concat": concat,
    "Reshape": reshape,
    "Transpose": transpose,
    "Expand": expand,
    "Conv": conv,
}
