"""Matrix multiplication ops, however they are written."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rlx_studio.ir.blocks import Linear
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Strided
from rlx_studio.ir.types import DType, ShapeError, broadcast, strides
from rlx_studio.models.readers.onnx.ops.table import op
from rlx_studio.models.readers.onnx.ops.views import flattened, swapped
from rlx_studio.models.readers.onnx.tensors import UnsupportedError, expanded, permuted, reshaped


def row_products(a: Value, b: Value) -> Value:
    """`a · bᵀ`. The matmul kernels take floats alone, so for integers it is a sum of products."""
    if a.type.dtype is DType.F32:
        return a.matmul(b)
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"rows of {a.shape[-1]} and of {b.shape[-1]} have no product")
    terms = a.reshape(*a.shape[:-1], 1, -1) * b.reshape(*b.shape[:-2], 1, *b.shape[-2:])
    return terms.reduce("sum").reshape(*terms.shape[:-1])


@op("MatMul")
def matmul(a: Value, b: Value) -> Value:
    left = a if a.shape[1:] else a.reshape(1, -1)
    right = swapped(b) if b.shape[1:] else b.reshape(1, -1)
    product = row_products(left, right)
    columns = b.shape[-1:] if b.shape[1:] else ()
    return reshaped(product, *product.shape[:-2], *a.shape[-2:-1], *columns)


@op("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    if a.type.dtype is DType.I32 and (alpha % 1 or beta % 1):
        raise UnsupportedError("a product of integers that is scaled by a fraction")
    rows = swapped(a) if trans_a else a if a.shape[1:] else a.reshape(1, -1)
    weight = b if trans_b else swapped(b)
    bias = [c if beta == 1 else c * beta] if c and beta else []
    y = (
        rows.apply(Linear(), weight, *bias)
        if alpha == 1 and a.type.dtype is DType.F32
        else sum(bias, row_products(rows, weight) * alpha)
    )
    return y if a.shape[1:] else y.reshape(-1)


class _Term(NamedTuple):
    value: Value
    labels: list[str]

    def arranged(self, *groups: Sequence[str]) -> Value:
        return permuted(self.value, *(self.labels.index(x) for group in groups for x in group))


@op("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    """Operands are contracted from left to right, each pair by one matmul."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    written = zip(operands, left.split(","), strict=True)
    terms = [_diagonal(x, _labels(text, len(x.shape))) for x, text in written]
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    unnamed = len({label for term in terms for label in term.labels if label.isdigit()})
    wanted = _labels(right, unnamed + len(right.replace("...", "")))
    result, *others = terms
    while others:
        term, *others = others
        needed = {*wanted, *(label for other in others for label in other.labels)}
        first, second = (
            _summed(result, {*needed, *term.labels}),
            _summed(term, {*needed, *result.labels}),
        )
        result = _contracted(first, second, needed)
    return _summed(result, set(wanted)).arranged(wanted)


def _labels(text: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the right, as they broadcast."""
    before, dots, after = text.partition("...")
    unnamed = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, reversed(range(unnamed))), *after]


def _diagonal(x: Value, labels: list[str]) -> _Term:
    lengths = dict(zip(labels, x.shape, strict=True))
    if len(lengths) < len(labels):
        steps = dict.fromkeys(labels, 0)
        for label, step in zip(labels, strides(x.shape), strict=True):
            steps[label] += step
        x = x.apply(Strided(tuple(lengths.values()), tuple(steps.values())))
    return _Term(x, list(lengths))


def _summed(term: _Term, needed: set[str]) -> _Term:
    kept = [label for label in term.labels if label in needed]
    if kept == term.labels:
        return term
    rows = flattened(term.arranged(kept, [x for x in term.labels if x not in needed]), len(kept))
    return _Term(rows.reduce("sum").reshape(*rows.shape[:-1]), kept)


def _contracted(a: _Term, b: _Term, needed: set[str]) -> _Term:
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    own = [[label for label in term.labels if label not in shared] for term in (a, b)]
    sides = [term.arranged(batch, labels, inner) for term, labels in zip((a, b), own, strict=True)]
    depth = broadcast(*(x.shape[len(x.shape) - len(inner) :] for x in sides))
    lengths = [x.shape[len(batch) : len(x.shape) - len(inner)] for x in sides]
    left, right = (
        reshaped(
            expanded(x, *x.shape[: len(batch)], *outer, *depth),
            *x.shape[: len(batch)],
            math.prod(outer),
            math.prod(depth),
        )
        for x, outer in zip(sides, lengths, strict=True)
    )
    product = row_products(left, right)
    shape = (*product.shape[:-2], *lengths[0], *lengths[1])
    return _Term(reshaped(product, *shape), [*batch, *own[0], *own[1]])
