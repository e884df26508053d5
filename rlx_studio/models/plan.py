"""ExecutionPlan: a summary of a decoder's architecture and constants."""

import sys
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Self

from rlx_studio.ir.backend import Adapter, backend_names, find_backend


class DecoderFamily(StrEnum):
    STANDARD_GQA = "StandardGqa"
    QWEN3_FAMILY = "Qwen3Family"
    GEMMA_FAMILY = "GemmaFamily"
    PHI_FAMILY = "PhiFamily"
    MLA = "Mla"
    HYBRID = "Hybrid"
    RECURRENT = "Recurrent"
    ENCODER_DECODER = "EncoderDecoder"
    DEDICATED = "Dedicated"
    TEST_FIXTURE = "TestFixture"


class RopeLayout(StrEnum):
    NORM = "Norm"
    """Turns the pairs (2i, 2i + 1)."""
    NEOX = "Neox"
    """Turns the pairs (i, i + half)."""


class QkNormStyle(StrEnum):
    """There is no style for none: without its weights, no norm runs."""

    WHOLE_VECTOR = "WholeVector"
    PER_HEAD = "PerHead"


class FfnActivation(StrEnum):
    SWIGLU = "Swiglu"
    SWIGLU_FUSED = "SwigluFused"
    """The same maths, with gate and up stored as one tensor."""
    GELU = "Gelu"


class MemoryKind(StrEnum):
    KV_GQA = "KvGqa"
    KV_ISWA = "KvIswa"
    """Windowed and full layers, interleaved."""
    KV_MLA = "KvMla"
    KV_DSA = "KvDsa"
    KV_DSV4 = "KvDsv4"
    RECURRENT = "Recurrent"
    HYBRID = "Hybrid"
    NONE = "None"


@dataclass(frozen=True)
class MemoryPlan:
    kind: MemoryKind
    swa_pattern: int | None = None
    """Layer i is full if `(i + 1) % swa_pattern == 0`, and windowed if not."""
    sliding_window: int | None = None
    """How many keys a windowed query sees, its own included."""


@dataclass(frozen=True)
class FusedOpCaps:
    """The fused kernels that a backend has. They never come from a checkpoint."""

    metal_flash_attn: bool = False
    metal_swiglu: bool = False
    metal_matvec: bool = False
    cuda_gqa: bool = False


@dataclass(frozen=True)
class PlanGeometry:
    n_tokens: int
    n_seqs: int
    flash_attn: bool


@dataclass(frozen=True, kw_only=True)
class PlanConfig:
    """What `ExecutionPlan.from_config` copies from a model's config."""

    rope_layout: RopeLayout = RopeLayout.NEOX
    qk_norm_style: QkNormStyle = QkNormStyle.WHOLE_VECTOR
    ffn_activation: FfnActivation = FfnActivation.SWIGLU
    swa_pattern: int | None = None
    sliding_window: int | None = None
    embedding_scale: float | None = None
    attention_scale: float | None = None
    rope_theta_swa: float | None = None
    attn_logit_softcap: float | None = None
    final_logit_softcap: float | None = None


@dataclass(frozen=True, kw_only=True)
class ExecutionPlan:
    family: DecoderFamily
    rope: RopeLayout
    qk_norm: QkNormStyle = QkNormStyle.WHOLE_VECTOR
    ffn_activation: FfnActivation = FfnActivation.SWIGLU
    memory: MemoryPlan
    fused: FusedOpCaps = FusedOpCaps()
    embedding_scale: float | None = None
    attention_scale: float | None = None
    """Replaces `1 / sqrt(head_dim)`."""
    rope_theta_swa: float | None = None
    """The RoPE base of windowed layers, if they have their own."""
    attn_logit_softcap: float | None = None
    final_logit_softcap: float | None = None

    @classmethod
    def from_config(
        cls, config: PlanConfig, family: DecoderFamily, memory_kind: MemoryKind, fused: FusedOpCaps
    ) -> Self:
        """Copies, and checks nothing."""
        return cls(
            family=family,
            rope=config.rope_layout,
            qk_norm=config.qk_norm_style,
            ffn_activation=config.ffn_activation,
            memory=MemoryPlan(memory_kind, config.swa_pattern, config.sliding_window),
            fused=fused,
            embedding_scale=config.embedding_scale,
            attention_scale=config.attention_scale,
            rope_theta_swa=config.rope_theta_swa,
            attn_logit_softcap=config.attn_logit_softcap,
            final_logit_softcap=config.final_logit_softcap,
        )

    def caps_for_geometry(
        self, cache: MutableMapping[PlanGeometry, FusedOpCaps], geom: PlanGeometry
    ) -> FusedOpCaps:
        """The cache's entry for a geometry. If it has none, this plan's caps become that entry."""
        return cache.setdefault(geom, self.fused)

    @staticmethod
    def probe_metal_caps(adapters: Iterable[Adapter] | None = None) -> FusedOpCaps:
        """The caps if one of these adapters, by default this machine's, runs on Metal.

        The same WGSL runs on every adapter, so the three Metal caps always agree.
        """
        found = _local_adapters() if adapters is None else adapters
        metal = any(adapter.target.metal for adapter in found)
        return FusedOpCaps(metal_flash_attn=metal, metal_swiglu=metal, metal_matvec=metal)


@cache
def _local_adapters() -> list[Adapter]:
    if sys.platform == "darwin":  # Only it has Metal, and elsewhere a plan need load no driver.
        return [adapter for name in backend_names() for adapter in find_backend(name).adapters()]
    return []
