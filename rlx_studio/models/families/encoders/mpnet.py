"""MPNet: RoBERTa with no token types, and a learned bias for each distance between two tokens."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.position_tables import computed
from rlx_studio.flow.encoder.specs import EncoderLayerSpec, Tokens
from rlx_studio.flow.specs import BertQkvStyle
from rlx_studio.ir.functions import MASKED
from rlx_studio.ir.types import Array
from rlx_studio.models.families.encoders.bert import Roberta
from rlx_studio.models.files.config import Config
from rlx_studio.models.model import Workload

_BUCKETS = 32
_BUCKET_STARTS = (*range(9), 12, 16, 23, 32, 46, 64, 91)
"""The least distance in each bucket of one direction. From 8 on, they grow by √2."""


class MpNet(Roberta):
    has_token_types = False
    qkv_style = BertQkvStyle.MPNET

    def read(self, config: Config) -> None:
        super().read(config)
        config.require(pad_token_id=1, relative_attention_num_buckets=_BUCKETS)

    def tokens(self, emit: Emit) -> Tokens:
        mask, heads = emit.flow_input("attention_mask"), self.geometry.heads
        batch, count = mask.shape
        table = emit.weights.weight("encoder.relative_attention_bias.weight", (_BUCKETS, heads))
        bias = computed(emit, table.name, (heads, count, count), _pair_bias, table, count)
        kept = emit.module.constant(0.5) <= mask.reshape(batch, 1, 1, count)
        return Tokens(bias=kept.map("where", bias, MASKED, name="relative_bias"))

    def layer(self, index: int) -> EncoderLayerSpec:
        spec = super().layer(index)
        attention = replace(spec.attention, out="attention.attn.o")
        return replace(spec, attention=attention, norms=("attention.LayerNorm", spec.norms[1]))

    # The mask goes into a bias, where nothing in the graph shows it to be a mask.

    def example_inputs(self, workload: Workload) -> dict[str, Array]:
        mask = np.ones((workload.batch, workload.seq), np.float32)
        return super().example_inputs(workload) | {"attention_mask": mask}

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        workload, arrays = super().bind(inputs)
        if not np.isin(arrays["attention_mask"], (0, 1)).all():
            raise StudioError("input 'attention_mask' must hold only 0 and 1")
        return workload, arrays


def _pair_bias(table: Array, count: int) -> Array:
    """`[heads, queries, keys]`. The table's second half is for keys after the query."""
    ahead = np.arange(count) - np.arange(count)[:, None]
    bucket = np.searchsorted(_BUCKET_STARTS, np.abs(ahead), side="right") - 1
    return np.asarray(table.T[:, bucket + (ahead > 0) * len(_BUCKET_STARTS)])
