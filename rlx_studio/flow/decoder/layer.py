"""The decoder layer: a token mixer and a feed-forward network, each with a residual add."""

from rlx_studio.flow.blocks import linear
from rlx_studio.flow.decoder.attention import self_attention
from rlx_studio.flow.decoder.delta_net import delta_net
from rlx_studio.flow.decoder.ffn import gated_ffn, plain_ffn
from rlx_studio.flow.decoder.latent import latent_attention
from rlx_studio.flow.decoder.moe import mixture
from rlx_studio.flow.decoder.norm import norm
from rlx_studio.flow.decoder.specs import (
    DecoderLayerSpec,
    DeltaNetSpec,
    FfnSpec,
    GatedFfnSpec,
    LatentAttentionSpec,
    MixtureSpec,
    NormSpec,
    PlainFfnSpec,
    SelfAttnPrefillSpec,
)
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.builder import Value


def decoder_layer(emit: Emit, x: Value, spec: DecoderLayerSpec) -> Value:
    def normed(x: Value, key: str | None, name: str) -> Value:
        if key is None:
            return x
        gain = NormSpec(f"{spec.prefix}.{key}.weight", spec.eps, spec.norm_kind)
        return norm(emit, x, gain, name)

    def added(x: Value, branch: Value, name: str) -> Value:
        if spec.branch_scale != 1:
            branch = branch.map("mul", spec.branch_scale, name=f"{name}_scale")
        return x.map("add", branch, name=f"{name}_residual")

    norms = spec.norms
    mixed = _mix(emit, normed(x, norms.before_attention, "input_norm"), spec)
    x = added(x, normed(mixed, norms.after_attention, "attn_out_norm"), "attn")
    fed = _feed(emit, normed(x, norms.before_ffn, "post_norm"), spec.ffn)
    return added(x, normed(fed, norms.after_ffn, "mlp_out_norm"), "mlp")


def _mix(emit: Emit, x: Value, spec: DecoderLayerSpec) -> Value:
    mixer, transposed = spec.attention, False
    with emit.module.scope("linear_attn" if isinstance(mixer, DeltaNetSpec) else "self_attn"):
        match mixer:
            case SelfAttnPrefillSpec(transposed=transposed):
                heads = self_attention(emit, x, mixer)
            case LatentAttentionSpec():
                heads = latent_attention(emit, x, mixer)
            case DeltaNetSpec():
                heads = delta_net(emit, x, mixer)
        key, bias = f"{spec.prefix}.{spec.output}.weight", spec.output_bias
        return linear(emit, heads, key, x.shape[-1], "o_proj", bias=bias, transposed=transposed)


def _feed(emit: Emit, x: Value, spec: FfnSpec) -> Value:
    match spec:
        case GatedFfnSpec():
            return gated_ffn(emit, x, spec)
        case PlainFfnSpec():
            return plain_ffn(emit, x, spec)
        case MixtureSpec():
            return mixture(emit, x, spec)
