"""Mod, including the exact remainder of a 64-bit product, as hashes use."""

from collections.abc import Container

from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Constant
from rlx_studio.ir.primitives import Pointwise
from rlx_studio.ir.types import DType
from rlx_studio.models.readers.onnx.ops.table import OpContext, op

_ADD, _SUB, _MUL = map(Pointwise, ("add", "sub", "mul"))
_MAX_DEPTH = 5
"""How many ops back a product is looked for."""


@op("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0, context: OpContext) -> Value:
    """Without `fmod`, the result has the sign of the divisor."""
    if fmod:
        return a.map("remainder", b)
    fits_64_bits = a.type.dtype is DType.I32 and _bound(a, context.wide, _MAX_DEPTH) < 2**63
    return _residue(a, b, context.wide, _MAX_DEPTH if fits_64_bits else 0)


def _terms(x: Value, wide: Container[int], depth: int) -> tuple[Value, ...]:
    return x.operands if depth and x.id in wide and x.op in (_ADD, _SUB, _MUL) else ()


def _bound(x: Value, wide: Container[int], depth: int) -> int:
    """No value of x is further from 0."""
    if bounds := [_bound(term, wide, depth - 1) for term in _terms(x, wide, depth)]:
        return bounds[0] * bounds[1] if x.op == _MUL else sum(bounds)
    return abs(int(x.op.value)) if isinstance(x.op, Constant) else 2**31


def _residue(x: Value, divisor: Value, wide: Container[int], depth: int) -> Value:
    if terms := _terms(x, wide, depth):
        a, b = (_residue(term, divisor, wide, depth - 1) for term in terms)
        if x.op == _MUL:
            rest = a.map("product_remainder", b, divisor)
        else:
            rest = a - b if x.op == _SUB else (a - divisor + b).map("remainder", divisor)
    else:
        rest = x.map("remainder", divisor)
    return rest + (rest.map("sign") * divisor.map("sign")).map("lt", 0).map("where", divisor, 0)
