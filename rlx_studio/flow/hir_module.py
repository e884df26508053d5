"""HirModule: the graph under construction, with the ops that stages and extensions add."""

from rlx_studio.errors import StudioError
from rlx_studio.flow.specs import MaskKind
from rlx_studio.ir.blocks import GatedDeltaNet, Linear, MultiHeadAttention, RoPE, SwiGLU
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.composites import Attention, LayerNorm, RmsNorm, Softmax
from rlx_studio.ir.primitives import Gather
from rlx_studio.ir.types import DType

FlowValue = Value


class HirModule(Builder):
    """Each method adds one HIR node. Matrices are `[out, in]`."""

    def __init__(self, name: str = "") -> None:
        super().__init__(name)
        self.outputs: dict[str, Value] = {}
        """Set once the stages are emitted. An extension may change it."""

    def linear(
        self,
        x: Value,
        weight: Value,
        bias: Value | None = None,
        *,
        activation: str | None = None,
        name: str = "",
    ) -> Value:
        return self.add(Linear(activation), x, weight, *filter(None, [bias]), name=name)

    def swiglu(self, x: Value, *, gate: Value, up: Value, down: Value, name: str = "") -> Value:
        return self.add(SwiGLU(), x, gate, up, down, name=name)

    def rms_norm(self, x: Value, gamma: Value, eps: float, *, name: str = "") -> Value:
        return self.add(RmsNorm(eps), x, gamma, name=name)

    def layer_norm(
        self, x: Value, gamma: Value, beta: Value, eps: float, *, name: str = ""
    ) -> Value:
        return self.add(LayerNorm(eps), x, gamma, beta, name=name)

    def softmax(self, x: Value, *, name: str = "") -> Value:
        return self.add(Softmax(), x, name=name)

    def gather(self, table: Value, ids: Value, *, name: str = "") -> Value:
        """The table's rows at these ids, which may be floats."""
        return self.add(Gather(), table, converted(ids, DType.I32), name=name)

    def rope(
        self,
        x: Value,
        cos: Value,
        sin: Value,
        head_dim: int,
        *,
        interleaved: bool = False,
        name: str = "",
    ) -> Value:
        """Token `s` of x `[B, S, heads * head_dim]` turns by row `s` of the tables."""
        count = x.shape[-2]
        tables = (t if t.shape[0] == count else t.narrow(0, 0, count) for t in (cos, sin))
        return self.add(RoPE(head_dim, interleaved), x, *tables, name=name)

    def attention(
        self,
        q: Value,
        k: Value,
        v: Value,
        head_dim: int,
        kind: MaskKind = MaskKind.NONE,
        mask: Value | None = None,
        *,
        scale: float | None = None,
        softcap: float | None = None,
        name: str = "attention",
    ) -> Value:
        """Over `[B, S, heads * head_dim]`; k and v may have fewer heads, and more tokens."""
        if (kind.operand is None) != (mask is None):
            raise StudioError("attention takes a mask if, and only if, its kind is CUSTOM or BIAS")
        extras = [converted(mask, DType.F32)] if mask else []
        if kind.causal:
            if k.shape[1] < q.shape[1]:
                raise StudioError("causal attention needs as many keys as queries, or more")
            extras.insert(0, self.constant(k.shape[1] - q.shape[1], DType.I32))
        scale = head_dim**-0.5 if scale is None else scale
        core = Attention(scale, kind.causal, kind.window, softcap, kind.operand)
        return self.add(MultiHeadAttention(head_dim, core), q, k, v, *extras, name=name)

    def gated_delta_net(
        self, q: Value, k: Value, v: Value, g: Value, beta: Value, *, name: str = ""
    ) -> Value:
        return self.add(GatedDeltaNet(), q, k, v, g, beta, name=name)


def converted(x: Value, dtype: DType) -> Value:
    if x.type.dtype is dtype:
        return x
    return x.map("eq", 0).map("not") if dtype is DType.BOOL else x.map(f"to_{dtype}")
