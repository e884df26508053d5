"""BERT's encoder and pooler, from a bare checkpoint or from under a task's head."""

from collections.abc import Mapping

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow import blocks
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.shape import DType, Shape
from rlx_studio.flow.specs import BertQkvStyle
from rlx_studio.flow.stages import transform
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import Array
from rlx_studio.models.config import ACTIVATIONS, MAX_LAYERS
from rlx_studio.models.inputs import conform, token_shape
from rlx_studio.models.model import DEFAULT_TOKENS, Workload, check_request
from rlx_studio.models.pretrained import Pretrained, Source

_POOLER = "pooler.dense.weight"


class Bert(Pretrained):
    renames = ((r"^bert\.", ""), (r"\.gamma$", ".weight"), (r"\.beta$", ".bias"))

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        config = source.config
        config.require(
            position_embedding_type="absolute", is_decoder=False, add_cross_attention=False
        )
        self.vocab_size = config.size("vocab_size")
        self.positions = config.size("max_position_embeddings", 512)
        self.token_types = config.size("type_vocab_size", 2)
        self.layers = config.size("num_hidden_layers", most=MAX_LAYERS)
        self.hidden = config.size("hidden_size")
        self.heads = config.size("num_attention_heads")
        self.intermediate = config.size("intermediate_size")
        self.activation = config.choice("hidden_act", ACTIVATIONS, "gelu")
        self.eps = config.number("layer_norm_eps", 1e-12)
        if self.hidden % self.heads:
            raise config.refusal("hidden_size", f"it must split into {self.heads} heads")

    def flow(self, workload: Workload) -> ModelFlow:
        tokens = (workload.batch, workload.seq)
        words, types, positions = (
            f"embeddings.{table}_embeddings.weight" for table in ("word", "token_type", "position")
        )
        flow = (
            ModelFlow(self.name)
            .input("input_ids", Shape(tokens, DType.I32))
            .input("attention_mask", Shape(tokens, DType.F32))
            .input("token_type_ids", Shape(tokens, DType.I32))
            .embed(words, vocab_size=self.vocab_size, hidden_size=self.hidden)
            .gather_add("token_type_ids", types, rows=self.token_types)
            .position_add(positions, rows=self.positions)
            .layer_norm("embeddings.LayerNorm.weight", "embeddings.LayerNorm.bias", self.eps)
            .repeat_bert_layers(
                self.layers,
                "",
                BertQkvStyle.BERT,
                self.hidden,
                self.heads,
                self.eps,
                intermediate_size=self.intermediate,
                activation=self.activation,
            )
            .output("last_hidden_state")
        )
        return flow.named_layer("pooler", transform("pooler", _pool)) if self._pools() else flow

    def workload(
        self,
        phase: str | None = None,
        batch: int = 1,
        seq: int | None = None,
        past: int | None = None,
    ) -> Workload:
        check_request(phase, batch, seq, past)
        if phase == "decode" or past:
            raise StudioError(f"{self.name} is an encoder, so it has no decode phase and no past")
        seq = seq or min(DEFAULT_TOKENS, self.positions)
        if seq > self.positions:
            raise StudioError(f"{self.name} takes at most {self.positions} tokens, not {seq}")
        return Workload("prefill", batch, seq)

    def preset(self, workload: Workload) -> str:
        return "encoder"

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        shape = token_shape(inputs, optional=["attention_mask", "token_type_ids"])
        workload = self.workload(batch=shape[0], seq=shape[1])
        if self.checkpoint:
            self.checkpoint.fetch()  # A run returns every output, so settle `_pools` first.
        defaults = {"attention_mask": np.ones(shape), "token_type_ids": np.zeros(shape)}
        return workload, conform(self.graph(workload), {**defaults, **inputs})

    def _pools(self) -> bool:
        """Only the weights tell if there is a pooler, and they are never fetched just to ask."""
        checkpoint = self.checkpoint
        return checkpoint is None or (checkpoint.is_local and checkpoint.has(_POOLER))


def _pool(emit: Emit, x: Value) -> Value:
    batch, _, hidden = x.shape
    first = x.narrow(1, 0, 1, name="cls_token").reshape(batch, hidden)
    pooled = blocks.linear(emit, first, _POOLER, hidden, "dense", bias=True, activation="tanh")
    emit.add_output("pooler_output", pooled)
    return x
