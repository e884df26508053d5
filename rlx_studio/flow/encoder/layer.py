"""The encoder layer: attention, then a feed-forward network, each a branch of the residual."""

from collections.abc import Callable, Iterable

from rlx_studio.flow import blocks
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.attention import self_attention
from rlx_studio.flow.encoder.parts import feed_forward, norm
from rlx_studio.flow.encoder.specs import (
    EncoderAttentionSpec,
    EncoderFfnSpec,
    EncoderLayerSpec,
    Tokens,
)
from rlx_studio.flow.specs import BertEncoderLayerSpec
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import DType


def encoder_layer(emit: Emit, x: Value, spec: EncoderLayerSpec, tokens: Tokens) -> Value:
    prefix, width = spec.prefix, x.shape[-1]
    branches: dict[str, Callable[[Value], Value]] = {
        "attn": lambda x: self_attention(emit, x, prefix, spec.attention, tokens, width),
        "mlp": lambda x: feed_forward(emit, x, prefix, spec.ffn, spec.eps),
    }
    for index, (name, branch) in enumerate(branches.items()):
        normed = (f"{prefix}.{spec.norms[index]}", spec.eps, f"{name}_norm")
        y = branch(norm(emit, x, *normed) if spec.pre_norm else x)
        if spec.scales:
            scale = emit.load_param(f"{prefix}.{spec.scales[index]}", shape=(width,))
            y = y.map("mul", scale, name=f"{name}_scale")
        x = x.map("add", y, name=f"{name}_residual")
        if not spec.pre_norm:
            x = norm(emit, x, *normed)
    return x


def encoder_layers(
    emit: Emit, x: Value, specs: Iterable[EncoderLayerSpec], tokens: Tokens
) -> Value:
    """A stack, in the scopes `layer0` onwards."""
    for index, spec in enumerate(specs):
        with emit.module.scope(f"layer{index}"):
            x = encoder_layer(emit, x, spec, tokens)
    return x


def bert_layer_spec(spec: BertEncoderLayerSpec) -> EncoderLayerSpec:
    return EncoderLayerSpec(
        prefix=spec.layer_prefix,
        attention=EncoderAttentionSpec(
            qkv=spec.qkv_style.value,
            out="attention.output.dense",
            num_heads=spec.num_heads,
            head_dim=spec.head_dim,
        ),
        ffn=EncoderFfnSpec(
            up="intermediate.dense",
            down="output.dense",
            intermediate_size=spec.intermediate_size,
            activation=spec.activation,
        ),
        norms=("attention.output.LayerNorm", "output.LayerNorm"),
        eps=spec.eps,
        pre_norm=False,
    )


def bert_encoder_layer(emit: Emit, x: Value, spec: BertEncoderLayerSpec) -> Value:
    mask = blocks.converted(emit.flow_input(spec.attention_mask_input), DType.F32)
    return encoder_layer(emit, x, bert_layer_spec(spec), Tokens(key_mask=mask))
