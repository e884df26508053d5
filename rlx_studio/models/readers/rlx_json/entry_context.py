"""The context of one node's translation, and helpers for upstream's conventions."""

from dataclasses import dataclass
from typing import Any

from rlx_studio.flow.hir_module import converted
from rlx_studio.ir.blocks import Linear, MultiHeadAttention, RoPE
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.composites import Attention, Mask, RmsNorm
from rlx_studio.ir.graph import Op
from rlx_studio.ir.leaves import Constant, Param
from rlx_studio.ir.primitives import Narrow, Reshape
from rlx_studio.ir.types import Dims, DType, ShapeError
from rlx_studio.models.readers.rlx_json.document import variant
from rlx_studio.models.readers.rlx_json.generated_values import is_zero

_MASKS: dict[str, Mask | None] = {
    "None": None,
    "Causal": None,
    "SlidingWindow": None,
    "Custom": "keep",
    "Bias": "bias",
}
_INTERLEAVED = {"NeoX": False, "GptJ": True}


class UnsupportedFormError(Exception):
    """A known op, in a form that has no translation. The message names the form."""


@dataclass(frozen=True)
class EntryContext:
    """One node of the file, as its translation sees it."""

    builder: Builder
    name: str
    shape: Dims
    dtype: DType
    views: dict[tuple[Op, int], Value]
    """Those that its layer has already taken."""

    def view(self, x: Value, op: Op) -> Value:
        if op.infer(x.type) == x.type and isinstance(op, Narrow | Reshape):
            return x
        if (op, x.id) not in self.views:
            self.views[op, x.id] = x.apply(op)
        return self.views[op, x.id]

    def linear(
        self, x: Value, weight: Value, *bias: Value, activation: str | None = None, name: str = ""
    ) -> Value:
        return x.apply(Linear(activation), transposed(weight), *bias, name=name or self.name)

    def rms_norm(self, x: Value, gamma: Value, beta: Value, eps: float, name: str = "") -> Value:
        normed = x.apply(RmsNorm(float(eps)), gamma, name=name or self.name)
        op = self.builder.nodes[beta.id].op
        if op == Constant(0.0) or (isinstance(op, Param) and is_zero(op.weight)):
            return normed
        return normed.map("add", beta, name="beta")

    def rope(
        self, x: Value, cos: Value, sin: Value, head_dim: int, n_rot: int, style: str, name: str
    ) -> Value:
        """Token `s` takes row `s` of the tables, and their first `n_rot / 2` columns."""
        _require_packed_heads(x)

        def rows(table: Value) -> Value:
            if any(length > 1 for length in table.shape[:-2]):
                raise UnsupportedFormError("a table for each sequence")
            table = self.view(table, Reshape((1, *table.shape)[-2:]))
            if table.shape[0] < x.shape[1]:
                raise ShapeError(f"its tables hold {table.shape[0]} positions, not {x.shape[1]}")
            return self.view(self.view(table, Narrow(0, 0, x.shape[1])), Narrow(1, 0, n_rot // 2))

        op = RoPE(head_dim, choice(_INTERLEAVED, style))
        return x.apply(op, rows(cos), rows(sin), name=name)

    def attention(
        self,
        q: Value,
        k: Value,
        v: Value,
        *mask: Value,
        head_dim: int,
        mask_kind: object,
        scale: float | None = None,
        softcap: float | None = None,
    ) -> Value:
        """A causal mask puts the queries at the end of the keys."""
        _require_packed_heads(q)
        kind, window = variant(mask_kind)
        masking, causal = choice(_MASKS, kind), kind in ("Causal", "SlidingWindow")
        if len(mask) != bool(masking):
            raise ShapeError(f"a mask of kind {kind} takes {'one' if masking else 'no'} operand")
        scale = head_dim**-0.5 if scale is None else scale
        core = Attention(scale, causal, window, softcap or None, masking)
        first = [self.builder.constant(k.shape[1] - q.shape[1], DType.I32)] if causal else []
        masks = [converted(each, DType.F32) for each in mask]
        return q.apply(MultiHeadAttention(head_dim, core), k, v, *first, *masks, name="attention")


def choice(table: dict[str, Any], key: str) -> Any:
    if key not in table:
        raise UnsupportedFormError(key)
    return table[key]


def transposed(matrices: Value) -> Value:
    """Upstream multiplies by `[in, out]`, and Studio by `[out, in]`."""
    *batch, rows, columns = range(len(matrices.shape))
    return matrices.transpose(*batch, columns, rows)


def _require_packed_heads(x: Value) -> None:
    if len(x.shape) != 3:
        raise UnsupportedFormError(f"an operand of rank {len(x.shape)}")
