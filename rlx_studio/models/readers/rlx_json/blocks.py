"""Translations of upstream's HIR blocks and fused ops. The fused ones are decomposed."""

from collections.abc import Callable
from dataclasses import replace

from rlx_studio.ir.blocks import GatedDeltaNet, SwiGLU
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm
from rlx_studio.ir.spatial import Conv
from rlx_studio.ir.types import ShapeError
from rlx_studio.models.readers.rlx_json import primitives
from rlx_studio.models.readers.rlx_json.document import variant
from rlx_studio.models.readers.rlx_json.entry_context import EntryContext, choice, transposed
from rlx_studio.models.readers.rlx_json.quantized import Dequantize


def linear(
    context: EntryContext,
    x: Value,
    weight: Value,
    *bias: Value,
    activation: str | None = None,
    has_bias: bool = True,
) -> Value:
    _require_count(bias, has_bias, "bias")
    function = activation and choice(primitives.ACTIVATIONS, activation)
    return context.linear(x, weight, *bias, activation=function)


def shared_linear_pair(
    context: EntryContext, x: Value, first: Value, second: Value, *, slot: int
) -> Value:
    return context.linear(x, (first, second)[slot])


def swiglu(context: EntryContext, x: Value, up: Value, gate: Value, down: Value) -> Value:
    return x.apply(SwiGLU(), *map(transposed, (gate, up, down)), name="mlp")


def fused_swiglu(
    context: EntryContext, x: Value, *, cast_to: str | None = None, gate_first: bool = False
) -> Value:
    half = x.shape[-1] // 2
    gate = x.narrow(-1, 0 if gate_first else half, half, name="gate")
    up = x.narrow(-1, half if gate_first else 0, half, name="up")
    gated = gate.map("silu", name="act").map("mul", up, name="glu")
    return primitives.cast(context, gated, to=cast_to) if cast_to else gated


def residual_rms_norm(
    context: EntryContext, *operands: Value, eps: float, has_bias: bool = False
) -> Value:
    *terms, gamma, beta = operands
    return context.rms_norm(_residual(terms, has_bias), gamma, beta, eps)


def residual_layer_norm(
    context: EntryContext, *operands: Value, eps: float, has_bias: bool = False
) -> Value:
    *terms, gamma, beta = operands
    return _residual(terms, has_bias).apply(LayerNorm(float(eps)), gamma, beta, name=context.name)


def gated_delta_net(
    context: EntryContext, *operands: Value, state_size: int, carry_state: bool
) -> Value:
    """A carried state `[B, heads, n, n]` is where the scan starts. It is not written back."""
    _require_count(operands[5:], carry_state, "state")
    start = [state.transpose(0, 2, 1, 3) for state in operands[5:]]
    return context.builder.add(GatedDeltaNet(), *operands[:5], *start, name=context.name)


def depthwise_conv(
    context: EntryContext, x: Value, weight: Value, before: Value, *, kernel_size: int
) -> Value:
    channels = x.shape[-1]
    padded = context.builder.concat([before, x], axis=1).transpose(0, 2, 1)
    taps = weight.reshape(channels, 1, kernel_size)
    return padded.apply(Conv((1,), groups=channels), taps, name=context.name).transpose(0, 2, 1)


def dequant_matmul(
    context: EntryContext, x: Value, codes: Value, *scaling: Value, scheme: object
) -> Value:
    kind, options = variant(scheme)
    asymmetric = choice({"Int8Block": False, "Int8BlockAsym": True}, kind)
    scale, zero_point = scaling
    shift = [zero_point] if asymmetric else []
    op = Dequantize(x.shape[-1], options["block_size"])
    return context.linear(x, codes.apply(op, scale, *shift))


def llama_decoder_block(
    context: EntryContext,
    x: Value,
    *operands: Value,
    num_heads: int,
    head_dim: int,
    num_kv_heads: int,
    eps: float,
    mask: object,
    rope_style: str = "NeoX",
) -> Value:
    gamma, beta, wq, wk, wv, wo, post_gamma, post_beta, gate, up, down, cos, sin, *rest = operands
    normed = context.rms_norm(x, gamma, beta, eps, "input_norm")
    with context.builder.scope("self_attn"):
        q, k, v = _projections(context, normed, wq, wk, wv)
        q = context.rope(q, cos, sin, head_dim, head_dim, rope_style, "q_rope")
        k = context.rope(k, cos, sin, head_dim, head_dim, rope_style, "k_rope")
        mixed = context.attention(q, k, v, *rest, head_dim=head_dim, mask_kind=mask)
        attended = context.linear(mixed, wo, name="o_proj")
    x = x.map("add", attended, name="attn_residual")
    normed = context.rms_norm(x, post_gamma, post_beta, eps, "post_norm")
    return x.map("add", swiglu(context, normed, up, gate, down), name="mlp_residual")


def qwen35_mtp_head(
    context: EntryContext,
    hidden: Value,
    ids: Value,
    cos: Value,
    sin: Value,
    last_token: Value,
    *weights: Value,
    num_heads: int,
    num_kv_heads: int,
    head_dim: int,
    n_rot: int,
    n_embd: int,
    n_ff: int,
    mtp_vocab: int,
    eps: float,
) -> Value:
    """Each token's embedding joins its hidden state, for one layer with gated attention."""
    if len(weights) != 24:
        raise ShapeError(f"it takes 29 operands, not {len(weights) + 5}")
    take = iter(weights).__next__
    batch, tokens, _ = hidden.shape

    def norm(x: Value, name: str) -> Value:
        return context.rms_norm(x, take(), take(), eps, name)

    def turned(heads: Value, name: str) -> Value:
        packed = norm(heads, f"{name}_norm").reshape(batch, tokens, -1)
        return context.rope(packed, cos, sin, head_dim, n_rot, "NeoX", f"{name}_rope")

    embedded = primitives.gather(replace(context, name="embed"), take(), ids, axis=0)
    hidden, embedded = norm(hidden, "hidden_norm"), norm(embedded, "embed_norm")
    x = context.linear(
        context.builder.concat([embedded, hidden], axis=-1), take(), name="join_proj"
    )
    q, k, v = _projections(context, norm(x, "input_norm"), take(), take(), take())
    with_gates = q.reshape(batch, tokens, num_heads, 2 * head_dim)
    q = turned(with_gates.narrow(-1, 0, head_dim), "q")
    k = turned(k.reshape(batch, tokens, num_kv_heads, head_dim), "k")
    gates = with_gates.narrow(-1, head_dim, head_dim).reshape(batch, tokens, -1).map("sigmoid")
    mixed = context.attention(q, k, v, head_dim=head_dim, mask_kind="Causal") * gates
    x = x.map("add", context.linear(mixed, take(), name="o_proj"), name="attn_residual")
    fed = swiglu(context, norm(x, "post_norm"), gate=take(), up=take(), down=take())
    x = x.map("add", fed, name="mlp_residual")
    last = primitives.gather(replace(context, name="last"), x, last_token.reshape(batch, 1), axis=1)
    return context.linear(norm(last, "head_norm"), take(), name="lm_head")


def _projections(context: EntryContext, x: Value, *weights: Value) -> list[Value]:
    pairs = zip("qkv", weights, strict=True)
    return [context.linear(x, weight, name=f"{part}_proj") for part, weight in pairs]


def _residual(terms: list[Value], has_bias: bool) -> Value:
    x, residual, *bias = terms
    _require_count(tuple(bias), has_bias, "bias")
    biased = x.map("add", *bias, name="bias") if bias else x
    return biased.map("add", residual, name="residual")


def _require_count(operands: tuple[Value, ...], present: bool, what: str) -> None:
    if len(operands) != present:
        raise ShapeError(f"it takes {'one' if present else 'no'} {what}, but has {len(operands)}")


BLOCKS: dict[str, Callable[..., Value]] = {
    "Linear": linear,
    "LinearFused": linear,
    "FusedMatMulBiasAct": linear,
    "SharedLinearPair": shared_linear_pair,
    "SwiGLU": swiglu,
    "FusedSwiGLU": fused_swiglu,
    "ResidualRmsNorm": residual_rms_norm,
    "FusedResidualRmsNorm": residual_rms_norm,
    "FusedResidualLN": residual_layer_norm,
    "GatedDeltaNet": gated_delta_net,
    "DepthwiseConv1dCausal": depthwise_conv,
    "DequantMatMul": dequant_matmul,
    "LlamaDecoderBlock": llama_decoder_block,
    "Qwen35MtpHead": qwen35_mtp_head,
}
