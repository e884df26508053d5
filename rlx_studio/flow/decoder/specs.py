"""The data that describes a decoder layer."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

from rlx_studio.errors import StudioError
from rlx_studio.flow.specs import MaskKind


@dataclass(frozen=True)
class SelfAttnPrefillSpec:
    """Grouped-query self-attention with RoPE, up to but without its output projection."""

    q_key: str
    k_key: str
    v_key: str
    num_heads: int
    head_dim: int
    num_kv_heads: int
    mask: MaskKind = MaskKind.CAUSAL
    score_scale: float | None = None
    attn_logit_softcap: float | None = None
    _: KW_ONLY
    bias: bool = False

    def __post_init__(self) -> None:
        if self.num_kv_heads < 1 or self.num_heads % self.num_kv_heads:
            raise StudioError(
                f"{self.num_heads} query heads cannot share {self.num_kv_heads} key/value heads"
            )

    @classmethod
    def hf_layer(cls, prefix: str, num_heads: int, head_dim: int, num_kv_heads: int) -> Self:
        q, k, v = (f"{prefix}.self_attn.{part}_proj.weight" for part in "qkv")
        return cls(q, k, v, num_heads, head_dim, num_kv_heads)


@dataclass(frozen=True, kw_only=True)
class GatedFfnSpec:
    """`(activation(x·gate) * (x·up))·down`."""

    gate_key: str
    up_key: str
    down_key: str
    intermediate_size: int | None = None
    activation: str = "silu"
    bias: bool = False

    @classmethod
    def hf_mlp(cls, prefix: str, intermediate_size: int | None = None) -> Self:
        gate, up, down = (f"{prefix}.{part}_proj.weight" for part in ("gate", "up", "down"))
        return cls(gate_key=gate, up_key=up, down_key=down, intermediate_size=intermediate_size)


@dataclass(frozen=True, kw_only=True)
class DecoderLayerSpec:
    """A pre-norm decoder layer. Its norms and output projection are found under `prefix`."""

    prefix: str
    attention: SelfAttnPrefillSpec
    ffn: GatedFfnSpec
    eps: float
    output_bias: bool = False
