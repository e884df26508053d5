"""BERT and its kin."""

from dataclasses import replace
from typing import Any

import torch
import transformers as hf
from draws import Draw, Subject
from reference import Recipe
from write_folder import pretrained

POOLED = ("last_hidden_state", "pooler_output")


def _encoder(
    draw: Draw,
    model_class: Any,
    head_dim: int,
    outputs: tuple[str, ...],
    longer: int = 0,
    **extra: Any,
) -> Subject:
    heads = draw.between(3, 5)
    config = model_class.config_class(
        vocab_size=draw.odd(67, 151),
        hidden_size=heads * head_dim,
        num_attention_heads=heads,
        num_hidden_layers=draw.between(2, 3),
        intermediate_size=draw.between(53, 111),
        max_position_embeddings=draw.between(40, 64) + longer,
        layer_norm_eps=draw.eps(),
        **extra,
    )
    batch, seq = draw.batch(), draw.between(11, 35) + longer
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
    return _encoder(draw, hf.BertModel, draw.between(7, 13), POOLED)


def _counting_positions(subject: Subject) -> Subject:
    """Pad with id 1, and the last row on the left, where padding must not move the positions."""
    ids, mask = subject.inputs["input_ids"], subject.inputs["attention_mask"]
    ids[-1], mask[-1] = ids[-1].flip(0), mask[-1].flip(0)
    inputs = {"input_ids": torch.where(mask.bool(), ids.clamp(min=2), 1), "attention_mask": mask}
    return replace(subject, inputs=inputs)


def roberta(draw: Draw) -> Subject:
    subject = _encoder(draw, hf.RobertaModel, draw.between(7, 13), POOLED, type_vocab_size=1)
    return _counting_positions(subject)


def mpnet(draw: Draw) -> Subject:
    """Long enough to reach the last bucket of distances."""
    return _counting_positions(_encoder(draw, hf.MPNetModel, draw.between(7, 9), POOLED, longer=85))


def nomic_bert(draw: Draw) -> Subject:
    head_dim = draw.pick(8, 10, 14)
    rope = {"rope_type": "default", "rope_theta": draw.pick(100.0, 300.0, 700.0, 2000.0)}
    return _encoder(draw, hf.NomicBertModel, head_dim, ("last_hidden_state",), rope_parameters=rope)


CASES = {
    "bert": Recipe(bert, pretrained),
    "roberta": Recipe(roberta, pretrained),
    "mpnet": Recipe(mpnet, pretrained),
    "nomic_bert": Recipe(nomic_bert, pretrained),
}
