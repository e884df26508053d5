from rlx_studio.compiler.exemplars.sketch import INT8, Sketch, exemplar
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Softcap


@exemplar()
def glu_act_mul(s: Sketch) -> Value:
    return s.tokens(3, "gate").map("silu") * s.tokens(3, "up")


@exemplar()
def elementwise_chains(s: Sketch) -> Value:
    return (s.tokens(3).map("abs") + 1.0).map("log")


@exemplar()
def elementwise_regions(s: Sketch) -> Value:
    shifted = s.tokens(3) - 0.5
    return shifted.map("tanh") - shifted.map("abs")


@exemplar()
def recompute_fanout(s: Sketch) -> dict[str, Value]:
    gate = s.tokens(3).map("sigmoid")
    return {name: gate - s.tokens(3, f"{name}_offset") for name in ("y", "z")}


@exemplar()
def relu_sqr(s: Sketch) -> Value:
    positive = s.tokens(3).map("relu")
    return positive * positive


@exemplar()
def add_relu(s: Sketch) -> Value:
    return (s.tokens(3) + s.tokens(3, "residual")).map("relu")


@exemplar()
def mul_add(s: Sketch) -> Value:
    return s.tokens(3) * s.tokens(3, "scale") + s.tokens(3, "shift")


@exemplar()
def gelu_approx(s: Sketch) -> Value:
    return s.tokens(3).map("gelu_approx")


@exemplar()
def softcap(s: Sketch) -> Value:
    return s.tokens(3).apply(Softcap(1.5))


@exemplar()
def strided_read(s: Sketch) -> Value:
    return s.norm(s.tokens(3).narrow(-1, 16, 32))


@exemplar()
def join_in_place(s: Sketch) -> Value:
    x = s.tokens(3)
    return s.module.concat([s.linear(x, "content", 24), s.norm(x)], axis=-1)


@exemplar(settings=INT8)
def glu_act_mul_quant(s: Sketch) -> Value:
    return s.linear(s.tokens(3, "gate").map("silu") * s.tokens(3, "up"), "down_proj")


@exemplar(settings=INT8)
def elementwise_quant(s: Sketch) -> Value:
    return s.linear(s.tokens(3) + s.tokens(3, "residual"), "proj")


@exemplar(settings=INT8)
def row_write_quant(s: Sketch) -> Value:
    rows = [s.norm(s.tokens(1, f"sequence{index}"), f"norm{index}") for index in range(2)]
    return s.linear(s.module.concat(rows, axis=0), "o_proj")
