"""The decoder recipe, which builds prefill and decode graphs from a family's layer specs."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow.blocks import linear
from rlx_studio.flow.decoder.norm import norm
from rlx_studio.flow.decoder.rope import rope_rows
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.model_flow import ModelFlow
from rlx_studio.flow.shape import DType, Shape
from rlx_studio.flow.stages import transform
from rlx_studio.flow.weights import WeightSource
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.leaves import Iota
from rlx_studio.ir.primitives import Gather
from rlx_studio.ir.types import Array
from rlx_studio.models.families.decoders.spec import DecoderSpec, derive_plan
from rlx_studio.models.families.decoders.tied_head import HEAD, Ends, tied_ends
from rlx_studio.models.families.pretrained import ModelFiles, Pretrained
from rlx_studio.models.files.chat import ChatTemplate
from rlx_studio.models.files.expert_stacks import StackedExperts
from rlx_studio.models.inputs import conform, token_shape
from rlx_studio.models.model import DEFAULT_TOKENS, MAX_TOKENS, Workload, bucket
from rlx_studio.models.plan import ExecutionPlan


class Decoder(Pretrained):
    renames = (
        (r"^(language_model|transformer)\.", ""),
        (r"^model\.language_model\.", "model."),
        (r"^(embed_tokens|layers|norm)\.", r"model.\1."),
        (r"\.block_sparse_moe\.", ".mlp."),
        (r"\.w1\.", ".gate_proj."),
        (r"\.w2\.", ".down_proj."),
        (r"\.w3\.", ".up_proj."),
    )

    def __init__(self, source: ModelFiles, spec: DecoderSpec) -> None:
        super().__init__(source)
        self.spec = spec
        self.generates = spec.causal and not spec.classifier
        self._ends = Ends(spec.embedding_key, spec.embedding_key if spec.tied_head else HEAD)
        with suppress(StudioError):  # Inspecting fetches no weights, and bears with damaged ones.
            if spec.tied_head and self.checkpoint and self.checkpoint.is_local:
                self._ends = tied_ends(self.checkpoint, spec.embedding_key)
        if spec.tied_head and self._ends.head != self._ends.embedding:
            warnings.warn(
                f"{self.name} sets tie_word_embeddings, but stores a {HEAD} that differs from"
                " its embedding; the stored head is used",
                stacklevel=2,
            )

    def check_weights(self, graph: Graph) -> None:
        tied = self.checkpoint if self.spec.tied_head else None
        if tied and tied_ends(tied, self.spec.embedding_key) != self._ends:
            raise StudioError(
                f"{self.name} sets tie_word_embeddings, but its weights, now downloaded, turn out"
                f" to need their {HEAD}; open the model again, and it will be used"
            )
        super().check_weights(graph)

    def flow(self, workload: Workload) -> ModelFlow:
        spec, batch, seq, capacity = self.spec, workload.batch, workload.seq, workload.capacity
        flow = ModelFlow(self.name).input("input_ids", Shape((batch, seq), DType.I32))
        if workload.padded:
            flow.input("attention_mask", Shape((batch, capacity or seq))).key_mask("attention_mask")
        if capacity:
            flow.kv_cache(capacity)
        flow.stage(transform("rope", self._read_angles))
        flow.embed(self._ends.embedding, vocab_size=spec.vocab_size, hidden_size=spec.hidden_size)
        if scale := spec.embedding_scale:
            flow.stage(transform("scale", lambda _, x: x.map("mul", scale, name="embed_scale")))
        if spec.positions:
            flow.position_add(spec.positions.key, rows=spec.positions.count)
        for index, layer in enumerate(spec.layers):
            flow.decoder_layer(index, layer)
        if spec.classifier:
            return flow.stage(transform("score", self._scores)).output("logits")
        if seq > 1 and not workload.all_logits:
            flow.gather_last_token_at(batch, seq)
        return flow.stage(transform("lm_head", self._logits)).output("logits")

    def _read_angles(self, emit: Emit, ids: Value) -> Value:
        """Ahead of the layers, so that the first is like the others."""
        for rope in self.spec.ropes:
            rope_rows(emit, ids.shape[1], rope)
        return ids

    def _logits(self, emit: Emit, x: Value) -> Value:
        spec = self.spec
        x = norm(emit, x, spec.final_norm, "final_norm")
        logits = linear(emit, x, self._ends.head, spec.vocab_size, "lm_head")
        if spec.logit_divisor != 1:
            logits = logits.map("mul", 1 / spec.logit_divisor, name="logit_scale")
        if cap := spec.final_logit_softcap:
            squashed = logits.map("div", cap, name="softcap").map("tanh", name="softcap")
            return squashed.map("mul", cap, name="softcap")
        return logits

    def _scores(self, emit: Emit, x: Value) -> Value:
        head, ids = self.spec.classifier, emit.flow_input("input_ids")
        assert head is not None and ids is not None
        (batch, seq), places = ids.shape, emit.module.add(Iota(ids.shape[1]))
        if head.padding is not None:
            places = ids.map("eq", head.padding).map("where", 0, places, name="unpadded")
        last = places.reduce("max").reshape(-1) + emit.module.add(Iota(batch)) * seq
        rows = x.reshape(batch * seq, -1).apply(Gather(), last, name="last_token")
        rows = norm(emit, rows, self.spec.final_norm, "final_norm")
        return linear(emit, rows, "score.weight", head.labels, "score")

    @property
    def weights(self) -> WeightSource:
        return StackedExperts(self.checkpoint) if self.checkpoint else super().weights

    def _workload(
        self, phase: str | None, batch: int, seq: int | None, past: int | None
    ) -> Workload:
        if not self.generates:
            if phase == "decode" or past:
                nature = "is a classifier" if self.spec.classifier else "attends both ways"
                raise StudioError(f"{self.name} {nature}, so it has no cache to decode on")
            return Workload("prefill", batch, seq or DEFAULT_TOKENS, all_logits=True)
        several = seq not in (None, 1)
        if phase == "decode" and several:
            raise StudioError(f"a decode step takes one token, not {seq}; use the prefill phase")
        if phase == "prefill" or several:
            seq, past = seq or min(DEFAULT_TOKENS, self._longest), past or 0
            return Workload("prefill", batch, seq, past, self._capacity(past + seq))
        past = min(DEFAULT_TOKENS, self._longest - 1) if past is None else past
        return Workload("decode", batch, 1, past, self._capacity(past + 1))

    @property
    def _longest(self) -> int:
        """Learned positions run out, and RoPE does not."""
        return self.spec.positions.count if self.spec.positions else MAX_TOKENS

    @property
    def context_length(self) -> int:
        return min(self._source.config.size("max_position_embeddings", MAX_TOKENS), self._longest)

    @property
    def short_context(self) -> int | None:
        return min((x.short_context for x in self.spec.ropes if x.short_context), default=None)

    def _capacity(self, tokens: int) -> int:
        self._require_positions(tokens)
        return min(bucket(tokens), self._longest)

    def _require_positions(self, tokens: int) -> None:
        if self.spec.positions and tokens > self._longest:
            raise StudioError(f"{self.name} has {self._longest} positions, but {tokens} are needed")

    def preset(self, workload: Workload) -> str:
        return f"{self.spec.presets}_{workload.phase if self.spec.causal else 'diffusion'}"

    def bind(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        batch, seq = token_shape(inputs, optional=["attention_mask"])
        self._require_positions(seq)
        arrays = dict(inputs)
        if np.array_equal(arrays.get("attention_mask", ()), np.ones((batch, seq))):
            del arrays["attention_mask"]
        workload = Workload(
            "prefill", batch, seq, all_logits=True, padded="attention_mask" in arrays
        )
        return workload, conform(self.graph(workload), arrays)

    def bind_cached(self, inputs: Mapping[str, Array]) -> tuple[Workload, dict[str, Array]]:
        step, arrays = self.bind(inputs)
        if self.generates:
            step = replace(step, capacity=self._capacity(step.seq))
            if step.padded:
                unused = (0, 0), (0, step.capacity - step.seq)
                arrays["attention_mask"] = np.pad(arrays["attention_mask"], unused)
        return step, arrays

    def plan(self) -> ExecutionPlan:
        return derive_plan(self.spec, ExecutionPlan.probe_metal_caps())

    def chat_template(self) -> ChatTemplate | None:
        repository = self._source.repository
        return ChatTemplate.find(repository) if repository else None
