"""BERT and its kin."""

from typing import Any

import torch
import transformers as hf
from draws import Draw, Subject
from reference import Recipe
from write_folder import pretrained


def _encoder(
    draw: Draw, model_class: Any, head_dim: int, outputs: tuple[str, ...], **extra: Any
) -> Subject:
    heads = draw.between(3, 5)
    config = model_class.config_class(
        vocab_size=draw.odd(67, 151),
        hidden_size=heads * head_dim,
        num_attention_heads=heads,
        num_hidden_layers=draw.between(2, 3),
        intermediate_size=draw.between(53, 111),
        max_position_embeddings=draw.between(40, 64),
        layer_norm_eps=draw.eps(),
        **extra,
    )
    batch, seq = draw.batch(), draw.between(11, 35)
    lengths = torch.tensor([seq] + [draw.between(4, seq - 3) for _ in range(batch - 1)])[:, None]
    positions = torch.arange(seq)
    mask = (positions < lengths).long()
    inputs = {
        "input_ids": (1 + draw.integers(config.vocab_size - 1, batch, seq)) * mask,
        "attention_mask": mask,
        "token_type_ids": (positions >= lengths // 2).long() * mask,
    }
    return Subject(model_class(config), inputs, outputs)


def bert(draw: Draw) -> Subject:
    outputs = ("last_hidden_state", "pooler_output")
    return _encoder(draw, hf.BertModel, draw.between(7, 13), outputs)


def nomic_bert(draw: Draw) -> Subject:
    head_dim = draw.pick(8, 10, 14)
    rope = {"rope_type": "default", "rope_theta": draw.pick(100.0, 300.0, 700.0, 2000.0)}
    return _encoder(draw, hf.NomicBertModel, head_dim, ("last_hidden_state",), rope_parameters=rope)


CASES = {
    "bert": Recipe(bert, pretrained),
    "nomic_bert": Recipe(nomic_bert, pretrained),
}
