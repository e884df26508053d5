"""Decoder layer specs: the parameters of attention, feed-forward networks, experts and norms."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple, Self

from rlx_studio.errors import StudioError
from rlx_studio.flow.specs import MaskKind

NormKind = Literal["rms", "rms_plus_one", "layer"]
"""`rms_plus_one` multiplies by 1 + the stored gain. `layer` has a bias beside its gain."""


@dataclass(frozen=True)
class NormSpec:
    key: str
    eps: float
    kind: NormKind = "rms"


@dataclass(frozen=True, kw_only=True)
class RopeSpec:
    """How queries and keys turn. With no `frequencies`, by the flow's `rope_tables`."""

    name: str = "rope"
    """Layers that give the same name share their tables."""
    interleaved: bool = False
    base: float | None = None
    frequencies: tuple[float, ...] = ()
    """Each pair's angle from one position to the next. A head's further values do not turn."""
    gain: float = 1.0
    """Multiplies both tables."""
    long_frequencies: tuple[float, ...] = ()
    """Those of a step that reaches past `short_context` tokens."""
    short_context: int | None = None


FLOW_ROPE = RopeSpec()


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
    rope: RopeSpec | None = FLOW_ROPE
    q_norm: NormSpec | None = None
    """Applied to each head, before RoPE."""
    k_norm: NormSpec | None = None
    output_gate: bool = False
    """Whether each head of q is followed by a gate, whose sigmoid scales that head's result."""
    fused: bool = False
    """Whether the tensor at `q_key` holds the rows of q, of k and of v."""
    transposed: bool = False
    """Whether the weights are stored `[in, out]`."""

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
class LatentAttentionSpec:
    """Attention whose keys and values are projections of one narrow latent row a token."""

    prefix: str
    num_heads: int
    q_rank: int | None
    """The width of the query's own latent, if it has one."""
    kv_rank: int
    content_dim: int
    """The part of a query or key head that does not turn."""
    rope_dim: int
    value_dim: int
    score_scale: float
    rope: RopeSpec
    eps: float
    bias: bool = False


@dataclass(frozen=True, kw_only=True)
class DeltaNetSpec:
    """A gated delta net: a short causal convolution, then a memory of fixed size for each head."""

    prefix: str
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    conv_taps: int
    eps: float
    activation: str = "silu"


@dataclass(frozen=True, kw_only=True)
class GatedFfnSpec:
    """`(activation(x·gate) * (x·up))·down`."""

    gate_key: str
    up_key: str
    down_key: str
    intermediate_size: int | None = None
    activation: str = "silu"
    bias: bool = False
    fused: bool = False
    """Whether the tensor at `gate_key` holds the rows of gate, and then of up."""

    @classmethod
    def hf_mlp(cls, prefix: str, intermediate_size: int | None = None) -> Self:
        gate, up, down = (f"{prefix}.{part}_proj.weight" for part in ("gate", "up", "down"))
        return cls(gate_key=gate, up_key=up, down_key=down, intermediate_size=intermediate_size)


@dataclass(frozen=True, kw_only=True)
class PlainFfnSpec:
    """`activation(x·up)·down`, each with a bias."""

    up_key: str
    down_key: str
    intermediate_size: int
    activation: str
    transposed: bool = False


@dataclass(frozen=True)
class ExpertGroups:
    """Experts are chosen from the `kept` best of `count` groups."""

    count: int
    kept: int
    judged_by: int
    """A group's score is the sum of this many of its best."""


@dataclass(frozen=True, kw_only=True)
class RouterSpec:
    key: str
    experts: int
    chosen: int
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    bias_key: str | None = None
    """Added to the scores for choosing experts, but not for weighing them."""
    groups: ExpertGroups | None = None
    normalise: bool = False
    """Whether the chosen scores are made to sum to 1, before `scale`."""
    scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class MixtureSpec:
    """A mixture of gated FFNs. Each weight of `experts` is a stack, `[experts, out, in]`."""

    router: RouterSpec
    experts: GatedFfnSpec
    shared: GatedFfnSpec | None = None
    """An expert that every token takes."""
    shared_gate_key: str | None = None
    """A projection to one value, whose sigmoid scales the shared expert."""


MixerSpec = SelfAttnPrefillSpec | LatentAttentionSpec | DeltaNetSpec
FfnSpec = GatedFfnSpec | PlainFfnSpec | MixtureSpec


class LayerNorms(NamedTuple):
    """The names of a layer's norms. Those that come after a branch are optional."""

    before_attention: str = "input_layernorm"
    before_ffn: str = "post_attention_layernorm"
    after_attention: str | None = None
    after_ffn: str | None = None


PRE_NORMS = LayerNorms()
SANDWICH_NORMS = LayerNorms(
    before_ffn="pre_feedforward_layernorm",
    after_attention="post_attention_layernorm",
    after_ffn="post_feedforward_layernorm",
)


@dataclass(frozen=True, kw_only=True)
class DecoderLayerSpec:
    """A pre-norm decoder layer. Its norms and output projection are found under `prefix`."""

    prefix: str
    attention: MixerSpec
    ffn: FfnSpec
    eps: float
    norm_kind: NormKind = "rms"
    norms: LayerNorms = PRE_NORMS
    output: str = "self_attn.o_proj"
    output_bias: bool = False
    branch_scale: float = 1.0
    """Multiplies what each branch adds to the residual stream."""
