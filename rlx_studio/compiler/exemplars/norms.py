from rlx_studio.compiler.exemplars.sketch import EPS, INT8, WIDTH, Sketch, exemplar
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm, RmsNorm, Softmax
from rlx_studio.ir.primitives import Gather


@exemplar()
def norm_weight(s: Sketch) -> Value:
    return s.norm(s.tokens(3))


@exemplar()
def layer_norm(s: Sketch) -> Value:
    return s.tokens(3).apply(LayerNorm(EPS), s.weight("gain", WIDTH), s.weight("bias", WIDTH))


@exemplar()
def softmax(s: Sketch) -> Value:
    return s.tokens(3).apply(Softmax())


@exemplar()
def add_norm(s: Sketch) -> Value:
    return s.norm(s.tokens(3) + s.tokens(3, "residual"))


@exemplar()
def norm_then_add(s: Sketch) -> Value:
    return s.norm(s.tokens(3)) + s.tokens(3, "residual")


@exemplar()
def norm_scale(s: Sketch) -> Value:
    return s.norm(s.tokens(3)) * 0.125


@exemplar()
def norm_weight_offset(s: Sketch) -> Value:
    return s.tokens(3).apply(RmsNorm(EPS), s.weight("gain", WIDTH) + 1)


@exemplar()
def dual_norm(s: Sketch) -> dict[str, Value]:
    x = s.tokens(3)
    return {name: s.norm(s.linear(x, name), f"{name}_norm") for name in "qk"}


@exemplar()
def gated_norm(s: Sketch) -> Value:
    return s.norm(s.tokens(3)) * s.tokens(3, "z").map("silu")


@exemplar("embed_norm", "embed_scale")
def scaled_embedding(s: Sketch) -> Value:
    ids = s.ids(3)
    return s.norm(s.weight("table", 100, WIDTH).apply(Gather(), ids, name="embed") * 8.0)


def _between_projections(s: Sketch, tokens: int) -> Value:
    x = s.tokens(tokens)
    return s.linear(s.norm(x + s.linear(x, "o_proj")), "up_proj")


@exemplar()
def gemv_norm_epilogue(s: Sketch) -> Value:
    return _between_projections(s, 1)


@exemplar()
def prefill_norm_epilogues(s: Sketch) -> Value:
    return _between_projections(s, 9)


@exemplar()
def attn_residual_norm(s: Sketch) -> Value:
    residuals = s.input("residuals", 3, 4, WIDTH)
    scores = s.linear(s.norm(residuals, "key_norm"), "query", 1).reshape(3, 1, 4)
    return s.norm(scores.apply(Softmax()).matmul(residuals.transpose(0, 2, 1), name="mix"))


@exemplar()
def compensated_residual(s: Sketch) -> Value:
    x = s.tokens(3)
    for block in ("first", "second", "third"):
        x = x.map("add", s.linear(s.norm(x, f"{block}_norm"), block), name=f"{block}_residual")
    return x


@exemplar()
def allreduce_norm(s: Sketch) -> Value:
    x, share = s.tokens(1), WIDTH // 2
    first, second = (s.linear(x.narrow(-1, share * rank, share), f"rank{rank}") for rank in (0, 1))
    return s.norm(s.tokens(1, "residual") + (first + second))


@exemplar(settings=INT8)
def norm_quant(s: Sketch) -> Value:
    return s.linear(s.norm(s.tokens(3)), "proj")


@exemplar(settings=INT8)
def add_norm_quant(s: Sketch) -> Value:
    return s.linear(s.norm(s.tokens(3) + s.tokens(3, "residual")), "proj")
