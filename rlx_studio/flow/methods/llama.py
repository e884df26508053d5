"""LLaMA layer methods: prefill over a prompt, and decode over a past given as inputs."""

from dataclasses import replace
from typing import Self

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.decoder.attention import self_attention
from rlx_studio.flow.decoder.ffn import gated_ffn
from rlx_studio.flow.decoder.layer import decoder_layer
from rlx_studio.flow.decoder.rope import rope_rows
from rlx_studio.flow.decoder.specs import DecoderLayerSpec, GatedFfnSpec, SelfAttnPrefillSpec
from rlx_studio.flow.emit import DecodeInputs, Emit
from rlx_studio.flow.hir_module import converted
from rlx_studio.flow.shape import Shape
from rlx_studio.flow.side_outputs import SideOutputs
from rlx_studio.flow.specs import LlamaDecodeLayerSpec, LlamaDecoderSpec, MaskKind
from rlx_studio.flow.stages import Stages
from rlx_studio.flow.weights import require_shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import DType


class LlamaLayers(Stages):
    def self_attn_prefill(self, spec: SelfAttnPrefillSpec) -> Self:
        """Attention with RoPE, and no output projection."""

        def attend(emit: Emit, x: Value) -> Value:
            _require_mask(emit, spec.mask)
            return self_attention(emit, x, spec)

        return self._then("self_attn_prefill", attend, "self_attn")

    def decoder_layer(self, layer_idx: int, spec: DecoderLayerSpec) -> Self:
        """A layer of any decoder family, in scope `layer{i}`; after `kv_cache`, a cached one."""
        return self._then(
            "decoder_layer", lambda emit, x: decoder_layer(emit, x, spec), f"layer{layer_idx}"
        )

    def llama_prefill_layer(self, layer_idx: int, spec: LlamaDecoderSpec) -> Self:
        prefix = f"model.layers.{layer_idx}"
        heads = (spec.num_heads, spec.head_dim, spec.num_kv_heads)
        attention = replace(SelfAttnPrefillSpec.hf_layer(prefix, *heads), mask=spec.mask)
        ffn = GatedFfnSpec.hf_mlp(f"{prefix}.mlp", spec.intermediate_size)
        general = DecoderLayerSpec(prefix=prefix, attention=attention, ffn=ffn, eps=spec.eps)

        def layer(emit: Emit, x: Value) -> Value:
            _require_mask(emit, spec.mask)
            _require_hidden(emit, x, spec.hidden_shape)
            return decoder_layer(emit, x, general)

        return self._then("llama_prefill_layer", layer, f"layer{layer_idx}")

    llama_decoder_layer = llama_prefill_layer

    def llama_prefill_layer_composed(self, layer_idx: int, spec: LlamaDecoderSpec) -> Self:
        """The same layer, always causal, and whatever the spec's `hidden_shape`."""
        causal = replace(spec, mask=MaskKind.CAUSAL, hidden_shape=None)
        return self.llama_prefill_layer(layer_idx, causal)

    def llama_kv_tap(
        self,
        layer_idx: int,
        head_dim: int,
        eps: float,
        sink: SideOutputs,
        *,
        num_kv_heads: int | None = None,
    ) -> Self:
        """Push the keys and then the values that the layer will compute from `x`."""
        prefix, width = f"model.layers.{layer_idx}", num_kv_heads and num_kv_heads * head_dim

        def tap(emit: Emit, x: Value) -> Value:
            normed = _norm(emit, x, prefix, "input_layernorm", eps, "input_norm")
            k, v = (_project(emit, normed, prefix, part, width) for part in "kv")
            sink.push(emit.module.rope(k, *rope_rows(emit, x.shape[1]), head_dim, name="k_rope"))
            sink.push(v)
            return x

        return self._then("llama_kv_tap", tap, f"layer{layer_idx}/kv_tap")

    def bind_decode_inputs(self, num_layers: int, custom_mask: bool) -> Self:
        """Find the inputs `past_k_{i}`, `past_v_{i}`, `mask`, `rope_cos` and `rope_sin`."""

        def bind(emit: Emit) -> None:
            state = emit.state
            state.decode = DecodeInputs(
                cos=state.rope_cos or emit.flow_input("rope_cos"),
                sin=state.rope_sin or emit.flow_input("rope_sin"),
                mask=converted(emit.flow_input("mask"), DType.F32) if custom_mask else None,
                past_k=[emit.flow_input(f"past_k_{index}") for index in range(num_layers)],
                past_v=[emit.flow_input(f"past_v_{index}") for index in range(num_layers)],
            )

        return self._aside(bind)

    def llama_decode_layer(
        self, layer_idx: int, spec: LlamaDecodeLayerSpec, kv_out: SideOutputs
    ) -> Self:
        """A layer over its past and the new tokens. It pushes all its keys, then all its values."""
        prefix = f"model.layers.{layer_idx}"
        ffn = GatedFfnSpec.hf_mlp(f"{prefix}.mlp", spec.intermediate_size)

        def layer(emit: Emit, x: Value) -> Value:
            _require_hidden(emit, x, spec.hidden_shape)
            normed = _norm(emit, x, prefix, "input_layernorm", spec.eps, "input_norm")
            with emit.module.scope("self_attn"):
                attended = _attend_over_past(emit, normed, layer_idx, spec, kv_out)
            x = x.map("add", attended, name="attn_residual")
            normed = _norm(emit, x, prefix, "post_attention_layernorm", spec.eps, "post_norm")
            return x.map("add", gated_ffn(emit, normed, ffn), name="mlp_residual")

        return self._then("llama_decode_layer", layer, f"layer{layer_idx}")


def _attend_over_past(
    emit: Emit, x: Value, index: int, spec: LlamaDecodeLayerSpec, kv_out: SideOutputs
) -> Value:
    hir, bound, prefix = emit.module, emit.state.decode, f"model.layers.{index}"
    if bound is None or index not in range(len(bound.past_k)):
        raise StudioError(f"llama_decode_layer needs a bind_decode_inputs that has layer {index}")
    if spec.use_custom_mask and bound.mask is None:
        raise StudioError("use_custom_mask needs bind_decode_inputs with custom_mask=True")

    q = _project(emit, x, prefix, "q", spec.num_heads * spec.head_dim)
    k, v = (_project(emit, x, prefix, part, spec.num_kv_heads * spec.head_dim) for part in "kv")
    q = hir.rope(q, bound.cos, bound.sin, spec.head_dim, name="q_rope")
    k = hir.rope(k, bound.cos, bound.sin, spec.head_dim, name="k_rope")
    k = hir.concat([bound.past_k[index], k], axis=1, name="k_cache")
    v = hir.concat([bound.past_v[index], v], axis=1, name="v_cache")
    kv_out.push(k)
    kv_out.push(v)
    kind, mask = (MaskKind.CUSTOM, bound.mask) if spec.use_custom_mask else (MaskKind.CAUSAL, None)
    mixed = hir.attention(q, k, v, spec.head_dim, kind, mask)
    return _project(emit, mixed, prefix, "o", x.shape[-1])


def _norm(emit: Emit, x: Value, prefix: str, key: str, eps: float, name: str) -> Value:
    return blocks.rms_norm(emit, x, f"{prefix}.{key}.weight", eps, name)


def _project(emit: Emit, x: Value, prefix: str, part: str, width: int | None) -> Value:
    return blocks.linear(emit, x, f"{prefix}.self_attn.{part}_proj.weight", width, f"{part}_proj")


def _require_hidden(emit: Emit, x: Value, shape: Shape | None) -> None:
    expected = shape.lengths(emit.binding) if shape else (None, None, None)
    require_shape("the layer's input", x.shape, expected)


def _require_mask(emit: Emit, kind: MaskKind) -> None:
    if kind == MaskKind.BIAS:
        raise StudioError("this stage takes no BIAS; use emit.hir().attention in a custom stage")
    if kind == MaskKind.CUSTOM and emit.state.key_mask is None:
        raise StudioError("MaskKind.CUSTOM needs an earlier key_mask stage, to name the mask")
