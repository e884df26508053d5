"""Projections and norms, from weights in whichever form a checkpoint stores them."""

from collections.abc import Mapping
from itertools import accumulate

from rlx_studio.flow import blocks
from rlx_studio.flow.decoder.specs import NormSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.blocks import Linear
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import RmsNorm


def project(
    emit: Emit,
    x: Value,
    key: str,
    width: int | None,
    name: str,
    *,
    bias: bool = False,
    transposed: bool = False,
    activation: str | None = None,
) -> Value:
    params = _operands(emit, key, x.shape[-1], width, bias, transposed)
    return x.apply(Linear(activation), *params, name=name)


def project_parts(
    emit: Emit,
    x: Value,
    key: str,
    widths: Mapping[str, int],
    *,
    bias: bool = False,
    transposed: bool = False,
) -> list[Value]:
    """Projections that are stored as one, apart again: joining them is a fusion class's choice."""
    params = _operands(emit, key, x.shape[-1], sum(widths.values()), bias, transposed)
    starts = accumulate(widths.values(), initial=0)
    return [
        x.apply(Linear(), *(param.narrow(0, start, width) for param in params), name=name)
        for (name, width), start in zip(widths.items(), starts, strict=False)
    ]


def norm(emit: Emit, x: Value, spec: NormSpec, name: str) -> Value:
    if spec.kind == "layer":
        return blocks.layer_norm(emit, x, spec.key, _bias_key(spec.key), spec.eps, name)
    gain = emit.load_param(spec.key, shape=x.shape[-1:])
    if spec.kind == "rms_plus_one":
        gain = gain.map("add", 1, name=f"{name}_gain")
    return x.apply(RmsNorm(spec.eps), gain, name=name)


def _operands(
    emit: Emit, key: str, inputs: int, outputs: int | None, bias: bool, transposed: bool
) -> list[Value]:
    stored = (inputs, outputs) if transposed else (outputs, inputs)
    weight = emit.load_param(key, transposed, shape=stored)
    return [weight, emit.load_param(_bias_key(key), shape=weight.shape[:1])] if bias else [weight]


def _bias_key(key: str) -> str:
    return f"{key.removesuffix('.weight')}.bias"
