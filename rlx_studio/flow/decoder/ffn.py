"""Dense feed-forward networks."""

from rlx_studio.flow.blocks import linear
from rlx_studio.flow.decoder.specs import GatedFfnSpec, PlainFfnSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.blocks import SwiGLU
from rlx_studio.ir.builder import Value


def gated_ffn(emit: Emit, x: Value, spec: GatedFfnSpec, name: str = "mlp") -> Value:
    width, inner = x.shape[-1], spec.intermediate_size
    if spec.bias:
        with emit.module.scope(name):
            gate = linear(emit, x, spec.gate_key, inner, "gate_proj", bias=True)
            up = linear(emit, x, spec.up_key, gate.shape[-1], "up_proj", bias=True)
            gated = gate.map(spec.activation, name="act").map("mul", up, name="glu")
            return linear(emit, gated, spec.down_key, width, "down_proj", bias=True)
    if spec.fused:
        both = emit.load_param(spec.gate_key, shape=(inner and 2 * inner, width))
        half = both.shape[0] // 2
        gate, up = both.narrow(0, 0, half), both.narrow(0, half, half)
    else:
        gate = emit.load_param(spec.gate_key, shape=(inner, width))
        up = emit.load_param(spec.up_key, shape=gate.shape)
    down = emit.load_param(spec.down_key, shape=(width, gate.shape[0]))
    return x.apply(SwiGLU(spec.activation), gate, up, down, name=name)


def plain_ffn(emit: Emit, x: Value, spec: PlainFfnSpec) -> Value:
    def dense(x: Value, key: str, width: int, name: str, activation: str | None = None) -> Value:
        return linear(
            emit, x, key, width, name, bias=True, transposed=spec.transposed, activation=activation
        )

    with emit.module.scope("mlp"):
        up = dense(x, spec.up_key, spec.intermediate_size, "up_proj", spec.activation)
        return dense(up, spec.down_key, x.shape[-1], "down_proj")
