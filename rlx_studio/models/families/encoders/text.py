"""The base class of text encoders, whose input is token ids."""

import warnings
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.shape import DType, Shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import Array
from rlx_studio.models.families.encoders.base import Encoder
from rlx_studio.models.files.config import Config
from rlx_studio.models.inputs import token_shape
from rlx_studio.models.model import DEFAULT_TOKENS, Workload


class TextEncoder(Encoder[Workload]):
    has_token_types: ClassVar[bool] = True
    max_tokens: int

    def read(self, config: Config) -> None:
        heads = [name for name in config.items("architectures", str) if "For" in name]
        if heads and not self.random_weights:
            warnings.warn(
                f"{self.name} is a {heads[0]}, but only its encoder is run, without that task head",
                stacklevel=2,
            )
        self.vocab_size = config.size("vocab_size")
        self.token_types = config.size("type_vocab_size", 2)

    def inputs(self, workload: Workload) -> dict[str, Shape]:
        tokens = (workload.batch, workload.seq)
        types = {"token_type_ids": Shape(tokens, DType.I32)} if self.has_token_types else {}
        return {"input_ids": Shape(tokens, DType.I32), "attention_mask": Shape(tokens), **types}

    def default_step(self, batch: int, seq: int | None) -> Workload:
        seq = seq or min(DEFAULT_TOKENS, self.max_tokens)
        if seq > self.max_tokens:
            raise StudioError(f"{self.name} takes at most {self.max_tokens} tokens, not {seq}")
        return Workload("prefill", batch, seq)

    def step_for(self, inputs: Mapping[str, Array]) -> tuple[Workload, Mapping[str, Array]]:
        fills = {"attention_mask": 1} | ({"token_type_ids": 0} if self.has_token_types else {})
        shape = token_shape(inputs, optional=fills)
        defaults = {name: np.full(shape, fill) for name, fill in fills.items()}
        return self.workload(batch=shape[0], seq=shape[1]), {**defaults, **inputs}

    def embed(self, emit: Emit, ids: Value, width: int) -> Value:
        """The rows for each token, and for its type."""
        x = blocks.lookup(emit, ids, "embeddings.word_embeddings.weight", self.vocab_size, width)
        if not self.has_token_types:
            return x
        with emit.module.scope("token_type_ids"):
            types, key = (
                emit.flow_input("token_type_ids"),
                "embeddings.token_type_embeddings.weight",
            )
            return x + blocks.lookup(emit, types, key, self.token_types, width)
