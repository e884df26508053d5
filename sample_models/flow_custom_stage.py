"""A ModelFlow with a stage of its own: a feed-forward network with a squared ReLU."""

from functools import partial

from rlx_studio import Dynamic, Emit, FlowStage, FlowValue, LayerStack, ModelFlow, Shape

HIDDEN, INNER, LAYERS = 128, 512, 2


def squared_relu_ffn(prefix: str, emit: Emit, x: FlowValue | None) -> FlowValue:
    assert x is not None
    hir = emit.hir()
    up = emit.load_param(f"{prefix}.up.weight", shape=(INNER, HIDDEN))
    down = emit.load_param(f"{prefix}.down.weight", shape=(HIDDEN, INNER))
    inner = hir.linear(x, up, activation="relu", name="up_proj")
    return hir.linear(inner.map("mul", inner, name="square"), down, name="down_proj")


def layer(index: int) -> FlowStage:
    return (
        LayerStack.named(f"layer{index}")
        .residual_save()
        .rms_norm(f"layers.{index}.norm.weight", 1e-5)
        .custom_named("mlp", partial(squared_relu_ffn, f"layers.{index}"))
        .residual_add()
        .build()
    )


def flow() -> ModelFlow:
    return (
        ModelFlow("flow_custom_stage")
        .input("x", Shape.batch_seq(Dynamic.BATCH, Dynamic.SEQ, HIDDEN))
        .repeat_layers(LAYERS, layer)
        .hidden_states()
    )
