"""Image and text tokens that attend together but keep their own weights, as two streams."""

from rlx_studio import Dynamic, Emit, FlowValue, ModelFlow, Shape

HIDDEN, HEAD_DIM, TEXT_TOKENS, EPS = 128, 32, 16, 1e-6


def joint_attention(emit: Emit, image: FlowValue, text: FlowValue) -> tuple[FlowValue, FlowValue]:
    hir = emit.hir()

    def project(x: FlowValue, stream: str, part: str) -> FlowValue:
        weight = emit.load_param(f"{stream}.{part}.weight", shape=(HIDDEN, HIDDEN))
        return hir.linear(x, weight, name=f"{stream}_{part}")

    def norm(x: FlowValue, stream: str) -> FlowValue:
        gain = emit.load_param(f"{stream}.norm.weight", shape=(HIDDEN,))
        return hir.rms_norm(x, gain, EPS, name=f"{stream}_norm")

    normed = {"image": norm(image, "image"), "text": norm(text, "text")}
    q, k, v = (
        hir.concat([project(x, stream, part) for stream, x in normed.items()], axis=1, name=part)
        for part in "qkv"
    )
    mixed, patches = hir.attention(q, k, v, HEAD_DIM), image.shape[1]
    return (
        image + project(mixed.narrow(1, 0, patches), "image", "out"),
        text + project(mixed.narrow(1, patches, TEXT_TOKENS), "text", "out"),
    )


def return_text_too(emit: Emit, x: FlowValue | None) -> FlowValue | None:
    emit.add_output("text_out", emit.stream("text"))
    return x


def flow() -> ModelFlow:
    return (
        ModelFlow("flow_two_streams")
        .input("image", Shape.batch_seq(Dynamic.BATCH, Dynamic.SEQ, HIDDEN))
        .input("text", Shape.batch_seq(Dynamic.BATCH, TEXT_TOKENS, HIDDEN))
        .bind_inputs_to_streams([("image", "image"), ("text", "text")])
        .dual_stream("joint", "image", "text", joint_attention)
        .custom(return_text_too)
        .load_stream("image")
        .output("image_out")
    )
