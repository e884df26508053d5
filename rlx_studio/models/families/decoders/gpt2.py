"""GPT-2: learned positions, layer norms, and weights stored `[in, out]`."""

from rlx_studio.flow.decoder.specs import (
    DecoderLayerSpec,
    LayerNorms,
    NormSpec,
    PlainFfnSpec,
    SelfAttnPrefillSpec,
)
from rlx_studio.limits import LAYERS
from rlx_studio.models.families.decoders.base import Decoder
from rlx_studio.models.families.decoders.config_reader import ConfigReader
from rlx_studio.models.families.decoders.spec import DecoderSpec, LearnedPositions
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.config import ACTIVATIONS


def gpt2(source: ModelFiles) -> Decoder:
    config = ConfigReader(source, "GPT2LMHeadModel").config
    config.ignore("n_ctx", "reorder_and_upcast_attn", "n_special", "predict_special_tokens")
    hidden, heads = config.size("n_embd"), config.size("n_head")
    if hidden % heads:
        raise config.refusal("n_embd", f"it must split into {heads} heads")
    head_dim, eps = hidden // heads, config.number("layer_norm_epsilon", 1e-5)

    def score_scale(index: int) -> float | None:
        by_width = config.flag("scale_attn_weights", True)
        by_depth = config.flag("scale_attn_by_inverse_layer_idx")
        if by_width and not by_depth:
            return None
        return float((head_dim**-0.5 if by_width else 1) / (index + 1 if by_depth else 1))

    def layer(index: int) -> DecoderLayerSpec:
        prefix = f"h.{index}"
        qkv = f"{prefix}.attn.c_attn.weight"
        return DecoderLayerSpec(
            prefix=prefix,
            attention=SelfAttnPrefillSpec(
                *(qkv, qkv, qkv, heads, head_dim, heads),
                score_scale=score_scale(index),
                rope=None,
                bias=True,
                fused=True,
                transposed=True,
            ),
            ffn=PlainFfnSpec(
                up_key=f"{prefix}.mlp.c_fc.weight",
                down_key=f"{prefix}.mlp.c_proj.weight",
                intermediate_size=config.size("n_inner", 4 * hidden),
                activation=config.choice("activation_function", ACTIVATIONS, "gelu_new"),
                transposed=True,
            ),
            eps=eps,
            norm_kind="layer",
            norms=LayerNorms("ln_1", "ln_2"),
            output="attn.c_proj",
            output_bias=True,
        )

    spec = DecoderSpec(
        presets="llama32",
        vocab_size=config.size("vocab_size"),
        hidden_size=hidden,
        layers=tuple(map(layer, range(config.size("n_layer", most=LAYERS.most)))),
        final_norm=NormSpec("ln_f.weight", eps, "layer"),
        tied_head=config.flag("tie_word_embeddings", True),
        embedding_key="wte.weight",
        positions=LearnedPositions("wpe.weight", config.size("n_positions", 1024)),
    )
    decoder = Decoder(source, spec)
    config.refuse_unknown()
    return decoder
