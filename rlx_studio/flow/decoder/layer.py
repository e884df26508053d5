"""A decoder layer."""

from rlx_studio.flow import blocks
from rlx_studio.flow.decoder.attention import self_attention
from rlx_studio.flow.decoder.ffn import gated_ffn
from rlx_studio.flow.decoder.specs import DecoderLayerSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.builder import Value


def decoder_layer(emit: Emit, x: Value, spec: DecoderLayerSpec) -> Value:
    def norm(x: Value, key: str, name: str) -> Value:
        return blocks.rms_norm(emit, x, f"{spec.prefix}.{key}.weight", spec.eps, name)

    normed = norm(x, "input_layernorm", "input_norm")
    with emit.module.scope("self_attn"):
        mixed = self_attention(emit, normed, spec.attention)
        o_key = f"{spec.prefix}.self_attn.o_proj.weight"
        attended = blocks.linear(emit, mixed, o_key, x.shape[-1], "o_proj", bias=spec.output_bias)
    x = x.map("add", attended, name="attn_residual")
    normed = norm(x, "post_attention_layernorm", "post_norm")
    return x.map("add", gated_ffn(emit, normed, spec.ffn), name="mlp_residual")
