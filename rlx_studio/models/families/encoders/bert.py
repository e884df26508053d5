"""BERT and RoBERTa: the encoder and pooler, from a bare checkpoint or from under a task's head."""

from dataclasses import replace
from typing import ClassVar

from rlx_studio.flow import blocks
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.layer import bert_layer_spec, encoder_layers
from rlx_studio.flow.encoder.parts import dense, first_token, norm
from rlx_studio.flow.encoder.specs import EncoderLayerSpec, Tokens
from rlx_studio.flow.specs import BertEncoderLayerSpec, BertQkvStyle
from rlx_studio.ir.builder import Value
from rlx_studio.ir.leaves import Iota
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.text import TextEncoder
from rlx_studio.models.files.config import Config
from rlx_studio.models.files.safetensors import Renames
from rlx_studio.models.model import Workload

_POSITIONS = "embeddings.position_embeddings.weight"
_UNUSED_KEYS = ("pooler_", "sbert_")
"""How the keys begin that other libraries left in configs, and `transformers` never reads."""


class Bert(TextEncoder):
    renames: ClassVar[Renames] = (
        (r"^(bert|roberta|mpnet)\.", ""),
        (r"\.gamma$", ".weight"),
        (r"\.beta$", ".bias"),
    )
    qkv_style = BertQkvStyle.BERT

    def read(self, config: Config) -> None:
        super().read(config)
        config.require(position_embedding_type="absolute")
        config.ignore(*(key for key in config.values if key.startswith(_UNUSED_KEYS)))
        self.geometry = fields.geometry(config, eps=1e-12)
        self.intermediate = config.size("intermediate_size", 3072)
        self.max_tokens = self.position_rows = config.size("max_position_embeddings", 512)

    def forward(self, emit: Emit, x: Value, workload: Workload) -> Value:
        ids, size = x, self.geometry
        x = self.embed(emit, ids, size.hidden)
        with emit.module.scope("positions"):
            x = x + self.positions(emit, ids)
        x = norm(emit, x, "embeddings.LayerNorm", size.eps, "embed_norm")
        x = encoder_layers(emit, x, map(self.layer, range(size.layers)), self.tokens(emit))
        if self.stores("pooler.dense.weight"):
            with emit.module.scope("pooler"):
                first = first_token(x)
                pooled = dense(emit, first, "pooler.dense", size.hidden, "dense", activation="tanh")
            emit.add_output("pooler_output", pooled)
        return x

    def positions(self, emit: Emit, ids: Value) -> Value:
        table = emit.load_param(_POSITIONS, shape=(self.position_rows, self.geometry.hidden))
        return table.narrow(0, 0, ids.shape[1], name="position_rows")

    def tokens(self, emit: Emit) -> Tokens:
        return Tokens(key_mask=emit.flow_input("attention_mask"))

    def layer(self, index: int) -> EncoderLayerSpec:
        size, prefix = self.geometry, f"encoder.layer.{index}"
        spec = BertEncoderLayerSpec.hf(prefix, self.qkv_style, size.hidden, size.heads, size.eps)
        return bert_layer_spec(
            replace(spec, intermediate_size=self.intermediate, activation=size.activation)
        )


class Roberta(Bert):
    """Positions count up from the padding token's id, and pass over padding."""

    def read(self, config: Config) -> None:
        super().read(config)
        self.padding = config.size("pad_token_id", 1, least=0)
        self.max_tokens -= self.padding + 1
        if self.max_tokens < 1:
            raise config.refusal("pad_token_id", "positions start after it, so none is left")

    def positions(self, emit: Emit, ids: Value) -> Value:
        real = ids.map("eq", self.padding).map("not").map("to_i32", name="real")
        place = emit.module.add(Iota(ids.shape[1]))
        so_far = (place <= place.reshape(-1, 1)).map("where", real.reshape(ids.shape[0], 1, -1), 0)
        position = so_far.reduce("sum").reshape(*ids.shape, name="count") * real + self.padding
        return blocks.lookup(emit, position, _POSITIONS, self.position_rows, self.geometry.hidden)
