"""Public layer specs under upstream RLX's names: masks, RoPE tables, LLaMA and BERT layers."""

from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from rlx_studio.errors import StudioError
from rlx_studio.flow.shape import Shape
from rlx_studio.ir.composites import Mask


@dataclass(frozen=True)
class MaskKind:
    """Which keys a query sees."""

    NONE: ClassVar["MaskKind"]
    CAUSAL: ClassVar["MaskKind"]
    CUSTOM: ClassVar["MaskKind"]
    """A mask `[B, keys]` hides the keys where it is below 0.5."""
    BIAS: ClassVar["MaskKind"]
    """A mask `[B, heads, queries, keys]` is added to the scaled scores."""

    _: KW_ONLY
    causal: bool
    window: int | None = None
    operand: Mask | None = None

    @classmethod
    def sliding_window(cls, window: int) -> Self:
        """A query sees the key at its own position, and the `window` before it."""
        if window < 0:
            raise StudioError(f"a sliding window cannot be negative, as {window} is")
        return cls(causal=True, window=window)


MaskKind.NONE = MaskKind(causal=False)
MaskKind.CAUSAL = MaskKind(causal=True)
MaskKind.CUSTOM = MaskKind(causal=False, operand="keep")
MaskKind.BIAS = MaskKind(causal=False, operand="bias")


@dataclass(frozen=True, eq=False)
class RopeTablesStage:
    """The cosine and sine of each position's angles, `[max_positions, half_dim]` or flat."""

    cos_key: str
    sin_key: str
    max_positions: int
    half_dim: int
    cos_data: ArrayLike
    sin_data: ArrayLike

    def __post_init__(self) -> None:
        for key, data in ((self.cos_key, self.cos_data), (self.sin_key, self.sin_data)):
            if np.size(data) != self.max_positions * self.half_dim:
                shape = [self.max_positions, self.half_dim]
                raise StudioError(f"RoPE table {key!r}: {np.size(data)} values do not fill {shape}")

    @classmethod
    def param(
        cls, max_positions: int, half_dim: int, cos_data: ArrayLike, sin_data: ArrayLike
    ) -> Self:
        return cls("rope.cos", "rope.sin", max_positions, half_dim, cos_data, sin_data)

    @classmethod
    def from_frequencies(cls, max_positions: int, frequencies: ArrayLike) -> Self:
        """The tables for pairs that turn by these angles from one position to the next."""
        angles = np.outer(np.arange(max_positions), np.asarray(frequencies, np.float64))
        return cls.param(max_positions, angles.shape[1], np.cos(angles), np.sin(angles))


@dataclass(frozen=True)
class LlamaDecoderSpec:
    num_heads: int
    head_dim: int
    num_kv_heads: int
    eps: float
    mask: MaskKind = MaskKind.CAUSAL
    hidden_shape: Shape | None = None
    """If given, the layer's input is checked against it."""
    _: KW_ONLY
    intermediate_size: int | None = None


@dataclass(frozen=True)
class LlamaDecodeLayerSpec:
    num_heads: int
    head_dim: int
    num_kv_heads: int
    kv_group_size: int
    eps: float
    use_custom_mask: bool = False
    hidden_shape: Shape | None = None
    _: KW_ONLY
    intermediate_size: int | None = None

    def __post_init__(self) -> None:
        if self.num_kv_heads * self.kv_group_size != self.num_heads:
            raise StudioError(
                f"{self.num_kv_heads} key/value heads with a kv_group_size of "
                f"{self.kv_group_size} do not serve {self.num_heads} query heads"
            )


@dataclass(frozen=True)
class GdnScanStage:
    state_size: int
    out_shape: Shape
    carry_state: bool = False
    state_key: str | None = None

    @classmethod
    def prefill(cls, state_size: int, out_shape: Shape) -> Self:
        return cls(state_size, out_shape)

    def with_carry(self, state_key: str) -> Self:
        """Start from the named value `[B, heads, n, n]`, and not from zeros."""
        return replace(self, carry_state=True, state_key=state_key)


class BertQkvStyle(Enum):
    """The keys of the query, key and value projections."""

    BERT = ("attention.self.query", "attention.self.key", "attention.self.value")
    MPNET = ("attention.attn.q", "attention.attn.k", "attention.attn.v")


@dataclass(frozen=True)
class BertEncoderLayerSpec:
    layer_prefix: str
    qkv_style: BertQkvStyle
    hidden_size: int
    num_heads: int
    head_dim: int
    eps: float
    attention_mask_input: str = "attention_mask"
    _: KW_ONLY
    intermediate_size: int | None = None
    activation: str = "gelu"

    @classmethod
    def hf(
        cls,
        layer_prefix: str,
        qkv_style: BertQkvStyle,
        hidden_size: int,
        num_heads: int,
        eps: float,
    ) -> Self:
        head_dim = head_width(hidden_size, num_heads)
        return cls(layer_prefix, qkv_style, hidden_size, num_heads, head_dim, eps)


def head_width(hidden_size: int, num_heads: int) -> int:
    if num_heads < 1 or hidden_size % num_heads:
        raise StudioError(f"a width of {hidden_size} does not split into {num_heads} heads")
    return hidden_size // num_heads
