"""Encoder building blocks: dense layers, layer norms and feed-forward networks."""

from rlx_studio.flow import blocks
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.specs import EncoderFfnSpec
from rlx_studio.ir.builder import Value


def dense(
    emit: Emit,
    x: Value,
    key: str,
    width: int | None,
    name: str,
    *,
    bias: bool = True,
    activation: str | None = None,
) -> Value:
    return blocks.linear(emit, x, f"{key}.weight", width, name, bias=bias, activation=activation)


def norm(emit: Emit, x: Value, key: str, eps: float, name: str) -> Value:
    return blocks.layer_norm(emit, x, f"{key}.weight", f"{key}.bias", eps, name)


def split(x: Value, *names: str) -> list[Value]:
    """Equal parts of the last axis."""
    width = x.shape[-1] // len(names)
    return [x.narrow(-1, index * width, width, name) for index, name in enumerate(names)]


def first_token(x: Value) -> Value:
    return x.narrow(1, 0, 1, name="cls_token").reshape(x.shape[0], -1)


def glu(gate: Value, up: Value, activation: str) -> Value:
    return gate.map(activation, name="act").map("mul", up, name="glu")


def feed_forward(emit: Emit, x: Value, prefix: str, spec: EncoderFfnSpec, eps: float) -> Value:
    def project(x: Value, key: str, width: int | None, name: str, act: str | None = None) -> Value:
        return dense(emit, x, f"{prefix}.{key}", width, name, bias=spec.bias, activation=act)

    size = spec.intermediate_size
    with emit.module.scope("mlp"):
        if spec.gate is None:
            inner = project(x, spec.up, size, "up_proj", spec.activation)
        elif spec.gate == spec.up:
            gate, up = split(project(x, spec.up, size and 2 * size, "gate_up_proj"), "gate", "up")
            inner = glu(gate, up, spec.activation)
        else:
            gate = project(x, spec.gate, size, "gate_proj")
            inner = glu(gate, project(x, spec.up, gate.shape[-1], "up_proj"), spec.activation)
        if spec.norm:
            inner = norm(emit, inner, f"{prefix}.{spec.norm}", eps, "inner_norm")
        return project(inner, spec.down, x.shape[-1], "down_proj")
