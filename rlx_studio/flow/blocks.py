"""The small blocks, as functions that load their weights and add their nodes."""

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
    activation: str | None = None,
) -> Value:
    """A projection by the `[out, in]` matrix at `key`. The bias of `a.weight` is `a.bias`."""
    params = [emit.load_param(key, shape=(width, x.shape[-1]))]
    if bias:
        bias_key = f"{key.removesuffix('.weight')}.bias"
        params.append(emit.load_param(bias_key, shape=params[0].shape[:1]))
    return x.apply(Linear(activation), *params, name=name)


def rms_norm(emit: Emit, x: Value, key: str, eps: float, name: str) -> Value:
    return x.apply(RmsNorm(eps), emit.load_param(key, shape=x.shape[-1:]), name=name)


def layer_norm(emit: Emit, x: Value, gamma_key: str, beta_key: str, eps: float, name: str) -> Value:
    gamma, beta = (emit.load_param(key, shape=x.shape[-1:]) for key in (gamma_key, beta_key))
    return x.apply(LayerNorm(eps), gamma, beta, name=name)
