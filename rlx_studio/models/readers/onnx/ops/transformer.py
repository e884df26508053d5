"""ONNX Runtime's fused norms, activations and products, as the composites that the rules know."""

from collections.abc import Sequence
from typing import Any

from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm, RmsNorm
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.types import DType
from rlx_studio.models.readers.onnx.ops.matmul import gemm, matmul
from rlx_studio.models.readers.onnx.ops.norms import rms_norm
from rlx_studio.models.readers.onnx.ops.spatial import conv
from rlx_studio.models.readers.onnx.ops.table import OPS, OpContext, Result, op, require
from rlx_studio.models.readers.onnx.ops.views import gathered, swapped
from rlx_studio.models.readers.onnx.tensors import expanded

_EPS = 1e-12

op("SimplifiedLayerNormalization")(rms_norm)


def _plus(x: Value, *terms: Value | None) -> Value:
    return sum(filter(None, terms), x)


@op("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _EPS,
) -> list[Value | None]:
    total = _plus(x, bias, skip)
    shift = shift or expanded(x.builder.constant(0), *gain.shape)
    return [total.apply(LayerNorm(epsilon), gain, shift), None, None, total]


@op("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Value, skip: Value, gain: Value, bias: Value | None = None, *, epsilon: float = _EPS
) -> list[Value | None]:
    total = _plus(x, bias, skip)
    return [total.apply(RmsNorm(epsilon), gain), None, None, total]


@op("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Value,
    segment_ids: Value | None = None,
    *rest: Value,
    epsilon: float = _EPS,
    mask_index_type: int = 1,
) -> list[Value]:
    """Its second result counts the tokens that the mask keeps in each row."""
    words, places, segments, gain, shift, mask, positions = [*rest, None, None][:7]
    assert words and places and gain and shift
    (batch, tokens), builder = ids.shape, ids.builder
    total = gathered(words, 0, ids) + gathered(places, 0, positions or builder.add(Iota(tokens)))
    if segments and segment_ids:
        total = total + gathered(segments, 0, segment_ids)
    kept = mask or expanded(builder.constant(0, DType.I32), batch, 1)
    return [total.apply(LayerNorm(epsilon), gain, shift), kept.reduce("sum").reshape(batch), total]


@op("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(x: Value, bias: Value | None = None) -> Value:
    return _plus(x, bias).map("gelu")


@op("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return _plus(x, bias).map("gelu_approx")


@op("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x.map("silu") if alpha == 1 else x * (x * alpha).map("sigmoid")


@op("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Value:
    require("transBatch", trans_batch_a or trans_batch_b, [0])
    y = matmul(*(swapped(x) if y and x.shape[1:] else x for x, y in ((a, trans_a), (b, trans_b))))
    return y if alpha == 1 else y * alpha


def _activated(
    x: Value, name: str, values: Sequence[float], context: OpContext
) -> Sequence[Result]:
    require("activation", name, ("Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"))
    keys = ("min", "max") if name == "Clip" else ("alpha", "beta")
    options = dict(zip(keys, values, strict=False))
    return OPS[name](context, [x], options)


@op("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    context: OpContext,
    **options: Any,
) -> Sequence[Result]:
    y = _plus(conv(x, weight, bias, **options), residual)
    return _activated(y, activation, activation_params, context) if activation else [y]


@op("com.microsoft.FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str,
    context: OpContext,
    **options: Any,
) -> Sequence[Result]:
    values = [options.pop(x) for x in ("activation_alpha", "activation_beta") if x in options]
    flips = {f"trans_{x.lower()}": options.pop(f"trans{x}", 0) for x in "AB"}
    return _activated(gemm(a, b, c, **flips, **options), activation, values, context)
