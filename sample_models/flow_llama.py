"""A small LLaMA written as a ModelFlow, with a cache and dynamic lengths."""

import numpy as np

from rlx_studio import DType, Dynamic, LlamaDecoderSpec, ModelFlow, RopeTablesStage, Shape

VOCAB, HIDDEN, INNER, LAYERS = 1024, 128, 352, 4
HEADS, KV_HEADS, HEAD_DIM = 4, 2, 32
POSITIONS, THETA, EPS = 512, 10_000.0, 1e-5


def flow() -> ModelFlow:
    frequencies = THETA ** -(np.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    layer = LlamaDecoderSpec(HEADS, HEAD_DIM, KV_HEADS, EPS, intermediate_size=INNER)
    model = (
        ModelFlow("flow_llama")
        .input("input_ids", Shape([Dynamic.BATCH, Dynamic.SEQ], DType.I32))
        .profile_decode()
        .kv_cache(POSITIONS)
        .rope_tables(RopeTablesStage.from_frequencies(POSITIONS, frequencies))
        .token_embed(vocab_size=VOCAB, hidden_size=HIDDEN)
    )
    for index in range(LAYERS):
        model.llama_decoder_layer(index, layer)
    return model.final_norm(EPS).lm_head(VOCAB, HIDDEN, tie_word_embeddings=True)
