"""Decoder norms from a `NormSpec`: layer norm, RMS norm, or RMS norm with a gain of 1 + w."""

from rlx_studio.flow import blocks
from rlx_studio.flow.decoder.specs import NormSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import RmsNorm


def norm(emit: Emit, x: Value, spec: NormSpec, name: str) -> Value:
    if spec.kind == "layer":
        return blocks.layer_norm(emit, x, spec.key, blocks.bias_key(spec.key), spec.eps, name)
    gain = emit.load_param(spec.key, shape=x.shape[-1:])
    if spec.kind == "rms_plus_one":
        gain = gain.map("add", 1, name=f"{name}_gain")
    return x.apply(RmsNorm(spec.eps), gain, name=name)
