"""Attention, and the transformer layers around it."""

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.specs import BertEncoderLayerSpec
from rlx_studio.ir.blocks import MultiHeadAttention
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.types import DType


def bert_encoder_layer(emit: Emit, x: Value, spec: BertEncoderLayerSpec) -> Value:
    def dense(x: Value, key: str, width: int, name: str) -> Value:
        return blocks.linear(emit, x, f"{spec.layer_prefix}.{key}.weight", width, name, bias=True)

    def norm(x: Value, key: str, name: str) -> Value:
        gamma, beta = (f"{spec.layer_prefix}.{key}.LayerNorm.{part}" for part in ("weight", "bias"))
        return blocks.layer_norm(emit, x, gamma, beta, spec.eps, name)

    _require_sequence(x)
    with emit.module.scope("self_attn"):
        q, k, v = (
            dense(x, key, spec.num_heads * spec.head_dim, f"{part}_proj")
            for part, key in zip("qkv", spec.qkv_style.value, strict=True)
        )
        mask = blocks.converted(emit.flow_input(spec.attention_mask_input), DType.F32)
        attention = MultiHeadAttention(spec.head_dim, Attention(spec.head_dim**-0.5, mask="keep"))
        mixed = q.apply(attention, k, v, mask, name="attention")
        attended = dense(mixed, "attention.output.dense", spec.hidden_size, "o_proj")
    x = norm(x.map("add", attended, name="attn_residual"), "attention.output", "attn_norm")
    fed = blocks.plain_ffn(emit, x, spec.layer_prefix, spec.intermediate_size, spec.activation)
    return norm(x.map("add", fed, name="mlp_residual"), "output", "mlp_norm")


def _require_sequence(x: Value) -> None:
    if len(x.shape) != 3:
        raise StudioError(f"attention needs [batch, sequence, hidden], but got {list(x.shape)}")
