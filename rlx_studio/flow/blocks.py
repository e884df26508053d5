"""Basic blocks that load their own weights: embedding lookup, linear layers and norms."""

from collections.abc import Mapping
from itertools import accumulate

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.hir_module import converted as converted
from rlx_studio.ir.blocks import Linear
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm, RmsNorm


def lookup(emit: Emit, ids: Value, key: str, rows: int | None, width: int | None) -> Value:
    return emit.module.gather(emit.load_param(key, shape=(rows, width)), ids, name="embed")


def linear(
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
    """A projection by the matrix at `key`: `[out, in]`, or `[in, out]` if it is `transposed`."""
    params = _operands(emit, key, x.shape[-1], width, bias, transposed)
    return x.apply(Linear(activation), *params, name=name)


def linear_parts(
    emit: Emit,
    x: Value,
    key: str,
    widths: Mapping[str, int],
    *,
    bias: bool = False,
    transposed: bool = False,
) -> list[Value]:
    """Splits projections that are stored as one matrix, so that fusion decides whether to merge."""
    params = _operands(emit, key, x.shape[-1], sum(widths.values()), bias, transposed)
    starts = accumulate(widths.values(), initial=0)
    return [
        x.apply(Linear(), *(param.narrow(0, start, width) for param in params), name=name)
        for (name, width), start in zip(widths.items(), starts, strict=False)
    ]


def rms_norm(emit: Emit, x: Value, key: str, eps: float, name: str) -> Value:
    return x.apply(RmsNorm(eps), emit.load_param(key, shape=x.shape[-1:]), name=name)


def layer_norm(emit: Emit, x: Value, gamma_key: str, beta_key: str, eps: float, name: str) -> Value:
    gamma, beta = (emit.load_param(key, shape=x.shape[-1:]) for key in (gamma_key, beta_key))
    return x.apply(LayerNorm(eps), gamma, beta, name=name)


def _operands(
    emit: Emit, key: str, inputs: int, outputs: int | None, bias: bool, transposed: bool
) -> list[Value]:
    stored = (inputs, outputs) if transposed else (outputs, inputs)
    weight = emit.load_param(key, transposed, shape=stored)
    return [weight, emit.load_param(bias_key(key), shape=weight.shape[:1])] if bias else [weight]


def bias_key(key: str) -> str:
    """The bias of `a.weight` is `a.bias`."""
    return f"{key.removesuffix('.weight')}.bias"
