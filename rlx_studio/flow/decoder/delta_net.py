"""The gated delta net: linear attention, whose state does not grow with the context."""

from dataclasses import dataclass

from rlx_studio.errors import StudioError
from rlx_studio.flow.blocks import linear
from rlx_studio.flow.decoder.norm import norm
from rlx_studio.flow.decoder.specs import DeltaNetSpec, NormSpec
from rlx_studio.flow.decoder.state import state
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.blocks import Block, GatedDeltaNet
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import DepthwiseConv1d, Expand, Pad, RowWrite
from rlx_studio.ir.types import DType


@dataclass(frozen=True)
class L2Norm(Block):
    eps: float = 1e-6

    @property
    def label(self) -> str:
        return "l2_norm"

    def define(self, *operands: Value) -> Value:
        (x,) = operands
        return x * ((x * x).reduce("sum") + self.eps).map("rsqrt")


def delta_net(emit: Emit, x: Value, spec: DeltaNetSpec) -> Value:
    def projected(part: str, width: int) -> Value:
        return linear(emit, x, f"{spec.prefix}.in_proj_{part}.weight", width, f"{part}_proj")

    def convolved(part: str, start: int, width: int) -> Value:
        filters = taps.narrow(0, start, width).reshape(width, -1)
        mixed = window.narrow(-1, start, width, name=part).apply(
            DepthwiseConv1d(), filters, name=f"{part}_conv"
        )
        return mixed.map(spec.activation, name=f"{part}_act")

    def unit_heads(part: str, start: int) -> Value:
        """Queries or keys of length 1, repeated for the value heads that share each."""
        shape = (batch, tokens, spec.key_heads, 1, spec.key_dim)
        unit = convolved(part, start, keys).reshape(*shape).apply(L2Norm(), name=f"{part}_norm")
        shared = unit.apply(Expand((*shape[:3], heads // spec.key_heads, spec.key_dim)))
        return shared.reshape(batch, tokens, heads, spec.key_dim)

    (batch, tokens, _), heads = x.shape, spec.value_heads
    keys, values = spec.key_heads * spec.key_dim, heads * spec.value_dim
    x = _without_padding(emit, x)
    qkv, z = projected("qkv", 2 * keys + values), projected("z", values)
    a, b = projected("a", heads), projected("b", heads)
    taps = emit.load_param(f"{spec.prefix}.conv1d.weight", shape=(qkv.shape[-1], 1, spec.conv_taps))
    window = _with_history(emit, qkv, spec.conv_taps - 1)
    q, k = unit_heads("q", 0), unit_heads("k", keys)
    v = convolved("v", 2 * keys, values).reshape(batch, tokens, heads, -1)
    decay, beta = _decay(emit, a, spec.prefix), b.map("sigmoid", name="beta")

    carry = bool(emit.state.cache_rows)
    memory = [state(v, (batch, spec.key_dim, values), "memory")] if carry else []
    recalled = q.apply(GatedDeltaNet(carry), k, v, decay, beta, *memory, name="delta_rule")
    normed = norm(emit, recalled, NormSpec(f"{spec.prefix}.norm.weight", spec.eps), "out_norm")
    gate = z.reshape(*normed.shape).map("silu", name="z_act")
    return normed.map("mul", gate, name="output_gate").reshape(batch, tokens, values)


def _decay(emit: Emit, a: Value, prefix: str) -> Value:
    """The logarithm of how much of each head's memory a token keeps."""
    log_rate, bias = (
        emit.load_param(f"{prefix}.{key}", shape=a.shape[-1:]) for key in ("A_log", "dt_bias")
    )
    rate = log_rate.map("exp", name="rate").map("neg", name="rate")
    step = a.map("add", bias, name="dt").map("softplus", name="dt")
    return step.map("mul", rate, name="decay")


def _with_history(emit: Emit, x: Value, reach: int) -> Value:
    """`[B, S, C]` after the `reach` rows before it: zeros, or with a cache the last step's."""
    if not emit.state.cache_rows or not reach:
        return x.apply(Pad(((0, 0), (reach, 0), (0, 0))), name="window")
    batch, tokens, channels = x.shape
    history = state(x, (batch, reach, channels), "history")
    window = emit.module.concat([history, x], 1, "window")
    latest, start = window.narrow(1, tokens, reach), emit.module.constant(0, DType.I32)
    history.apply(RowWrite(), latest, start, name="history")
    return window


def _without_padding(emit: Emit, x: Value) -> Value:
    """A recurrent layer has no keys to hide, so a masked token enters it as zeros."""
    if (mask := emit.state.key_mask) is None:
        return x
    if emit.state.cache_rows:
        raise StudioError("a gated delta net cannot take both a key mask and a kv_cache")
    return x.map("mul", mask.reshape(*x.shape[:2], 1), name="unpad")
