"""Encoder layer methods for text and vision, all built on the general encoder layer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

from rlx_studio.errors import StudioError
from rlx_studio.flow.decoder.rope import rope_rows
from rlx_studio.flow.emit import Emit, FlowStage
from rlx_studio.flow.encoder.layer import bert_encoder_layer, encoder_layer
from rlx_studio.flow.encoder.specs import (
    EncoderAttentionSpec,
    EncoderFfnSpec,
    EncoderLayerSpec,
    Tokens,
)
from rlx_studio.flow.hir_module import converted
from rlx_studio.flow.methods.tables import ONES_MASK
from rlx_studio.flow.specs import BertEncoderLayerSpec, BertQkvStyle, head_width
from rlx_studio.flow.stages import Stages, chained, transform
from rlx_studio.flow.weights import require_shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import DType

_GATED = EncoderFfnSpec(up="mlp.fc11", gate="mlp.fc12", down="mlp.fc2", activation="silu")


class EncoderLayers(Stages):
    def bert_encoder_layer(self, spec: BertEncoderLayerSpec) -> Self:
        """A post-norm encoder layer, in no scope of its own."""
        return self.stage(_bert_layer(spec))

    def repeat_bert_layers(
        self,
        count: int,
        prefix: str,
        qkv_style: BertQkvStyle,
        hidden_size: int,
        num_heads: int,
        eps: float,
        *,
        intermediate_size: int | None = None,
        activation: str = "gelu",
    ) -> Self:
        for index in range(count):
            layer_prefix = f"{prefix}.encoder.layer.{index}".removeprefix(".")
            spec = BertEncoderLayerSpec.hf(layer_prefix, qkv_style, hidden_size, num_heads, eps)
            spec = replace(spec, intermediate_size=intermediate_size, activation=activation)
            self.stage(chained([_bert_layer(spec)], f"layer{index}"))
        return self

    def repeat_nomic_layers(
        self,
        count: int,
        hidden_size: int,
        num_heads: int,
        head_dim: int,
        eps: float,
        *,
        intermediate_size: int | None = None,
    ) -> Self:
        """Post-norm layers with RoPE, a gated network, and no biases in their projections."""
        attention = _packed("attn.Wqkv", "attn.out_proj", num_heads, head_dim)
        spec = EncoderLayerSpec(
            prefix="encoder.layers",
            attention=replace(attention, qkv_bias=False, out_bias=False),
            ffn=replace(_GATED, intermediate_size=intermediate_size, bias=False),
            norms=("norm1", "norm2"),
            eps=eps,
            pre_norm=False,
        )
        return self._repeat("repeat_nomic_layers", count, hidden_size, spec, _text)

    def repeat_dinov2_layers(
        self,
        count: int,
        hidden_size: int,
        num_heads: int,
        eps: float,
        *,
        intermediate_size: int | None = None,
    ) -> Self:
        """Pre-norm layers that scale each branch."""
        plain = EncoderFfnSpec(up="mlp.fc1", down="mlp.fc2", activation="gelu_approx")
        head_dim = head_width(hidden_size, num_heads)
        spec = EncoderLayerSpec(
            prefix="blocks",
            attention=_packed("attn.qkv", "attn.proj", num_heads, head_dim),
            ffn=replace(plain, intermediate_size=intermediate_size),
            norms=("norm1", "norm2"),
            eps=eps,
            pre_norm=True,
            scales=("ls1.gamma", "ls2.gamma"),
        )
        return self._repeat("repeat_dinov2_layers", count, hidden_size, spec, _patches)

    def repeat_vision_layers(
        self,
        count: int,
        hidden_size: int,
        num_heads: int,
        eps: float,
        *,
        intermediate_size: int | None = None,
    ) -> Self:
        """Pre-norm layers whose gated network has a norm of its own."""
        head_dim = head_width(hidden_size, num_heads)
        spec = EncoderLayerSpec(
            prefix="layers",
            attention=_packed("attn.Wqkv", "attn.out_proj", num_heads, head_dim),
            ffn=replace(_GATED, intermediate_size=intermediate_size, norm="mlp.norm"),
            norms=("norm1", "norm2"),
            eps=eps,
            pre_norm=True,
        )
        return self._repeat("repeat_vision_layers", count, hidden_size, spec, _patches)

    repeat_siglip_layers = repeat_vision_layers

    def _repeat(
        self,
        kind: str,
        count: int,
        hidden_size: int,
        spec: EncoderLayerSpec,
        describe: Callable[[Emit, Value], Tokens],
    ) -> Self:
        """Layer `i` finds its weights under `{spec.prefix}.{i}`."""

        def layers(emit: Emit, x: Value) -> Value:
            require_shape(f"the input of {kind}", x.shape, (None, None, hidden_size))
            tokens = describe(emit, x)
            for index in range(count):
                own = replace(spec, prefix=f"{spec.prefix}.{index}")
                with emit.module.scope(f"layer{index}"):
                    x = encoder_layer(emit, x, own, tokens)
            return x

        return self._then(kind, layers)


def _bert_layer(spec: BertEncoderLayerSpec) -> FlowStage:
    def layer(emit: Emit, x: Value) -> Value:
        require_shape("the layer's input", x.shape, (None, None, spec.hidden_size))
        return bert_encoder_layer(emit, x, spec)

    return transform("bert_encoder_layer", layer)


def _packed(qkv: str, out: str, num_heads: int, head_dim: int) -> EncoderAttentionSpec:
    return EncoderAttentionSpec(qkv=(qkv,), out=out, num_heads=num_heads, head_dim=head_dim)


def _text(emit: Emit, x: Value) -> Tokens:
    mask = converted(emit.flow_input("attention_mask"), DType.F32)
    return Tokens(key_mask=mask, rope=rope_rows(emit, x.shape[1]))


def _patches(emit: Emit, _: Value) -> Tokens:
    if ONES_MASK not in emit.state.named:
        raise StudioError("vision layers need an earlier attn_mask_ones stage")
    return Tokens(key_mask=emit.named(ONES_MASK))
