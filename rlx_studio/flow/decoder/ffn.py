"""Feed-forward networks."""

from rlx_studio.flow.blocks import linear
from rlx_studio.flow.decoder.specs import GatedFfnSpec
from rlx_studio.flow.emit import Emit
from rlx_studio.ir.blocks import SwiGLU
from rlx_studio.ir.builder import Value


def gated_ffn(emit: Emit, x: Value, spec: GatedFfnSpec) -> Value:
    width = x.shape[-1]
    if spec.bias:
        with emit.module.scope("mlp"):
            gate = linear(emit, x, spec.gate_key, spec.intermediate_size, "gate_proj", bias=True)
            up = linear(emit, x, spec.up_key, gate.shape[-1], "up_proj", bias=True)
            gated = gate.map(spec.activation, name="act").map("mul", up, name="glu")
            return linear(emit, gated, spec.down_key, width, "down_proj", bias=True)
    gate = emit.load_param(spec.gate_key, shape=(spec.intermediate_size, width))
    up = emit.load_param(spec.up_key, shape=gate.shape)
    down = emit.load_param(spec.down_key, shape=(width, gate.shape[0]))
    return x.apply(SwiGLU(spec.activation), gate, up, down, name="mlp")
