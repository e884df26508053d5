"""A plug-in with a rewrite. Try it: rlx-studio smollm2-135m --plugin silu_by_tanh.py

SiLU needs an exponential and a division. Many GPUs have one instruction for tanh, and
silu(x) = h + h * tanh(h), where h = x / 2.
"""

from rlx_studio.plugin import Captures, Sketch, Value, call, rewrite, var


def exemplar(s: Sketch) -> Value:
    return s.tokens(3).map("silu")


@rewrite("SiluByTanh", "SiLU is computed from tanh.", call("silu", var("x")), exemplar)
def silu_by_tanh(m: Captures[Value]) -> Value:
    half = m.x * 0.5
    return half + half * half.map("tanh")
