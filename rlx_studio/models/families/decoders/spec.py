"""The spec of a whole decoder, and the `ExecutionPlan` that is derived from it."""

from dataclasses import dataclass

from rlx_studio.flow.decoder.specs import (
    DecoderLayerSpec,
    DeltaNetSpec,
    FfnSpec,
    GatedFfnSpec,
    LatentAttentionSpec,
    MixtureSpec,
    NormSpec,
    RopeSpec,
    SelfAttnPrefillSpec,
)
from rlx_studio.models.plan import (
    DecoderFamily,
    ExecutionPlan,
    FfnActivation,
    FusedOpCaps,
    MemoryKind,
    PlanConfig,
    QkNormStyle,
    RopeLayout,
)


@dataclass(frozen=True)
class LearnedPositions:
    key: str
    count: int


@dataclass(frozen=True)
class Classifier:
    """A head that scores each sequence by its last token that is not padding."""

    labels: int
    padding: int | None


@dataclass(frozen=True, kw_only=True)
class DecoderSpec:
    presets: str
    """What its presets' names start with, such as `llama32`."""
    vocab_size: int
    hidden_size: int
    layers: tuple[DecoderLayerSpec, ...]
    final_norm: NormSpec
    tied_head: bool
    embedding_key: str = "model.embed_tokens.weight"
    embedding_scale: float | None = None
    positions: LearnedPositions | None = None
    final_logit_softcap: float | None = None
    logit_divisor: float = 1.0
    classifier: Classifier | None = None

    @property
    def attentions(self) -> list[SelfAttnPrefillSpec]:
        """Those that are grouped-query attention."""
        mixers = (layer.attention for layer in self.layers)
        return [mixer for mixer in mixers if isinstance(mixer, SelfAttnPrefillSpec)]

    @property
    def ropes(self) -> list[RopeSpec]:
        mixers = (layer.attention for layer in self.layers)
        found = (mixer.rope for mixer in mixers if not isinstance(mixer, DeltaNetSpec))
        return list({rope.name: rope for rope in found if rope}.values())

    @property
    def causal(self) -> bool:
        return all(attention.mask.causal for attention in self.attentions)


def derive_plan(spec: DecoderSpec, fused: FusedOpCaps) -> ExecutionPlan:
    family, attentions = _family(spec), spec.attentions
    windowed = next((x for x in attentions if x.mask.window is not None), None)
    window = windowed.mask.window if windowed else None
    local = windowed.rope if windowed and len(spec.ropes) > 1 else None
    per_head = family is DecoderFamily.GEMMA_FAMILY or any(x.q_norm for x in attentions)
    first = spec.layers[0].attention
    config = PlanConfig(
        rope_layout=RopeLayout.NORM if any(x.interleaved for x in spec.ropes) else RopeLayout.NEOX,
        qk_norm_style=QkNormStyle.PER_HEAD if per_head else QkNormStyle.WHOLE_VECTOR,
        ffn_activation=_activation(spec.layers[0].ffn),
        swa_pattern=_window_pattern(attentions),
        sliding_window=None if window is None else window + 1,
        embedding_scale=spec.embedding_scale,
        attention_scale=None if isinstance(first, DeltaNetSpec) else first.score_scale,
        rope_theta_swa=local.base if local else None,
        attn_logit_softcap=attentions[0].attn_logit_softcap if attentions else None,
        final_logit_softcap=spec.final_logit_softcap,
    )
    return ExecutionPlan.from_config(config, family, _memory_kind(spec, family), fused)


def _family(spec: DecoderSpec) -> DecoderFamily:
    kinds = {type(layer.attention) for layer in spec.layers}
    traits = {
        DecoderFamily.RECURRENT: kinds == {DeltaNetSpec},
        DecoderFamily.HYBRID: DeltaNetSpec in kinds,
        DecoderFamily.MLA: LatentAttentionSpec in kinds,
        DecoderFamily.DEDICATED: not spec.causal or not spec.ropes,
        DecoderFamily.GEMMA_FAMILY: any(x.norms.after_ffn for x in spec.layers),
        DecoderFamily.PHI_FAMILY: any(x.fused for x in spec.attentions),
        DecoderFamily.QWEN3_FAMILY: any(x.q_norm for x in spec.attentions),
    }
    return next((family for family, holds in traits.items() if holds), DecoderFamily.STANDARD_GQA)


def _memory_kind(spec: DecoderSpec, family: DecoderFamily) -> MemoryKind:
    by_family = {
        DecoderFamily.RECURRENT: MemoryKind.RECURRENT,
        DecoderFamily.HYBRID: MemoryKind.HYBRID,
        DecoderFamily.MLA: MemoryKind.KV_MLA,
        DecoderFamily.GEMMA_FAMILY: MemoryKind.KV_ISWA,
    }
    if not spec.causal:
        return MemoryKind.NONE
    mixed = len({attention.mask.window for attention in spec.attentions}) > 1
    return by_family.get(family, MemoryKind.KV_ISWA if mixed else MemoryKind.KV_GQA)


def _window_pattern(attentions: list[SelfAttnPrefillSpec]) -> int | None:
    """The period of the full layers among windowed ones, if they keep to one."""
    full = [attention.mask.window is None for attention in attentions]
    if all(full) or not any(full):
        return None
    period = full.index(True) + 1
    return period if full == [(index + 1) % period == 0 for index in range(len(full))] else None


def _activation(ffn: FfnSpec) -> FfnActivation:
    dense = ffn.experts if isinstance(ffn, MixtureSpec) else ffn
    if dense.activation.startswith("gelu"):
        return FfnActivation.GELU
    fused = isinstance(dense, GatedFfnSpec) and dense.fused
    return FfnActivation.SWIGLU_FUSED if fused else FfnActivation.SWIGLU
