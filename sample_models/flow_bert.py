"""A small BERT written as a ModelFlow, pooled into one vector for each sequence."""

from rlx_studio import BertQkvStyle, DType, Dynamic, ModelFlow, Shape

VOCAB, POSITIONS, HIDDEN, INNER, LAYERS, HEADS, EPS = 1024, 512, 128, 512, 2, 4, 1e-12


def flow() -> ModelFlow:
    tokens = Shape([Dynamic.BATCH, Dynamic.SEQ], DType.I32)
    return (
        ModelFlow("flow_bert")
        .input("input_ids", tokens)
        .input("token_type_ids", tokens)
        .input("attention_mask", tokens.with_dtype(DType.F32))
        .profile_encoder()
        .embed("embeddings.word_embeddings.weight", vocab_size=VOCAB, hidden_size=HIDDEN)
        .gather_add("token_type_ids", "embeddings.token_type_embeddings.weight", rows=2)
        .position_add("embeddings.position_embeddings.weight", rows=POSITIONS)
        .layer_norm("embeddings.LayerNorm.weight", "embeddings.LayerNorm.bias", EPS)
        .repeat_bert_layers(
            LAYERS, "", BertQkvStyle.BERT, HIDDEN, HEADS, EPS, intermediate_size=INNER
        )
        .cls_token_pool(Dynamic.BATCH, HIDDEN)
        .output("embedding")
    )
