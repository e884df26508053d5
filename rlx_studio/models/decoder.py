"""The one recipe for decoders. A family supplies data: a spec for each layer."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow.decoder.specs import DecoderLayerSpec
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.shape import DType, Shape
from rlx_studio.flow.specs import RopeTablesStage
from rlx_studio.ir.types import Array
from rlx_studio.models.inputs import conform, token_shape
from rlx_studio.models.model import DEFAULT_TOKENS, Workload, bucket, check_request
from rlx_studio.models.pretrained import Pretrained, Source


@dataclass(frozen=True, kw_only=True)
class DecoderSpec:
    presets: str
    """What its presets' names start with, such as `llama32`."""
    vocab_size: int
    hidden_size: int
    rope_frequencies: tuple[float, ...]
    layers: tuple[DecoderLayerSpec, ...]
    eps: float
    tied_head: bool


class Decoder(Pretrained):
    generates = True

    def __init__(self, source: Source, spec: DecoderSpec) -> None:
        super().__init__(source)
        self.spec = spec

    def flow(self, workload: Workload) -> ModelFlow:
        spec, batch, seq, capacity = self.spec, workload.batch, workload.seq, workload.capacity
        keys = capacity or seq
        flow = ModelFlow(self.name).input("input_ids", Shape((batch, seq), DType.I32))
        if workload.padded:
            flow.input("attention_mask", Shape((batch, keys))).key_mask("attention_mask")
        if capacity:
            flow.kv_cache(capacity)
        flow.rope_tables(RopeTablesStage.from_frequencies(keys, spec.rope_frequencies))
        flow.token_embed(vocab_size=spec.vocab_size, hidden_size=spec.hidden_size)
        for index, layer in enumerate(spec.layers):
            flow.decoder_layer(index, layer)
        if seq > 1 and not workload.all_logits:
            flow.gather_last_token_at(batch, seq)
        return flow.final_norm(spec.eps).lm_head(spec.vocab_size, spec.hidden_size, spec.tied_head)

    def workload(
        self,
        phase: str | None = None,
        batch: int = 1,
        seq: int | None = None,
        past: int | None = None,
    ) -> Workload:
        check_request(phase, batch, seq, past)
        several = seq not in (None, 1)
        if phase == "decode" and several:
            raise StudioError(f"a decode step takes one token, not {seq}; use the prefill phase")
        if phase == "prefill" or several:
            seq, past = seq or DEFAULT_TOKENS, past or 0
            return Workload("prefill", batch, seq, past, bucket(past + seq))
        past = DEFAULT_TOKENS if past is None else past
        return Workload("decode", batch, 1, past, bucket(past + 1))

    def preset(self, workload: Workload) -> str:
        return f"{self.spec.presets}_{workload.phase}"

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        batch, seq = token_shape(inputs, optional=["attention_mask"])
        arrays = dict(inputs)
        if np.array_equal(arrays.get("attention_mask", ()), np.ones((batch, seq))):
            del arrays["attention_mask"]
        workload = Workload(
            "prefill", batch, seq, all_logits=True, padded="attention_mask" in arrays
        )
        return workload, conform(self.graph(workload), arrays)
