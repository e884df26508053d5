from rlx_studio.compiler.exemplars.sketch import EPS, INT8, WIDTH, Sketch, exemplar
from rlx_studio.ir.builder import Value
from rlx_studio.ir.spatial import BatchNorm, Conv


def _biased(s: Sketch) -> Value:
    return s.linear(s.tokens(9), "proj") + s.weight("proj.bias", WIDTH)


@exemplar()
def gemm_bias(s: Sketch) -> Value:
    return _biased(s)


@exemplar()
def mat_mul_bias_gelu(s: Sketch) -> Value:
    return _biased(s).map("gelu")


@exemplar()
def mat_mul_bias_relu(s: Sketch) -> Value:
    return _biased(s).map("relu")


@exemplar()
def gemm_scale(s: Sketch) -> Value:
    return s.linear(s.tokens(9), "proj") * s.weight("scale", WIDTH)


@exemplar()
def mat_mul_residual(s: Sketch) -> Value:
    x = s.tokens(9)
    return x + s.linear(x, "proj")


@exemplar()
def merged_qkv(s: Sketch) -> dict[str, Value]:
    x = s.tokens(1)
    return {name: s.linear(x, f"{name}_proj") for name in "qkv"}


@exemplar("merged_gate_up", "gemv_gate_up_glu")
def gated_projections(s: Sketch) -> Value:
    x = s.tokens(1)
    return s.linear(x, "gate_proj").map("silu") * s.linear(x, "up_proj")


@exemplar(settings={"storage.weights": "q8_0"})
def gemm_dequant_inkernel(s: Sketch) -> Value:
    return s.linear(s.tokens(1), "proj")


@exemplar()
def affine_input_fold(s: Sketch) -> Value:
    return s.linear((s.tokens(9) - s.weight("mean", WIDTH)) / s.weight("spread", WIDTH), "proj")


@exemplar(settings=INT8)
def gemv_quant(s: Sketch) -> Value:
    return s.linear(s.linear(s.tokens(1), "low_rank"), "proj")


@exemplar("conv_batch_norm", "conv_batch_norm_relu")
def normalised_convolution(s: Sketch) -> Value:
    image, filters = s.input("image", 1, 4, 8, 8), s.weight("filters", 8, 4, 3, 3)
    statistics = (s.weight(name, 8) for name in ("gain", "bias", "mean", "variance"))
    conv = image.apply(Conv((1, 1), ((1, 1), (1, 1))), filters, name="conv")
    return conv.apply(BatchNorm(EPS), *statistics, name="batch_norm").map("relu")
