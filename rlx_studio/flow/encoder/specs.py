"""Encoder layer specs: the parameters of attention and feed-forward networks.

A key names a module under the layer's `prefix`: `mlp.fc1` stands for `mlp.fc1.weight` and `.bias`.
"""

from dataclasses import dataclass

from rlx_studio.ir.builder import Value

Grid = tuple[int, int]
"""Rows and columns."""


@dataclass(frozen=True, kw_only=True)
class EncoderAttentionSpec:
    qkv: tuple[str] | tuple[str, str, str]
    """Three projections, or one whose result holds q, k and v side by side."""
    out: str
    num_heads: int
    head_dim: int
    qkv_bias: bool = True
    out_bias: bool = True
    window: int | None = None
    """The side of the squares of the grid that tokens attend within."""
    query_pool: int = 1
    """The side of the squares of queries that are max-pooled into one."""
    relative_tables: tuple[str, str] | None = None
    """The tensors that score a query by its distance from a key: in rows, and in columns."""


@dataclass(frozen=True, kw_only=True)
class EncoderFfnSpec:
    """`down(activation(up))`, or with a gate `down(activation(gate) * up)`."""

    up: str
    down: str
    gate: str | None = None
    """If it is `up` too, that projection's result holds the gate, and then the rest."""
    intermediate_size: int | None = None
    activation: str = "gelu"
    bias: bool = True
    norm: str | None = None
    """A layer norm just before `down`."""


@dataclass(frozen=True, kw_only=True)
class EncoderLayerSpec:
    prefix: str
    attention: EncoderAttentionSpec
    ffn: EncoderFfnSpec
    norms: tuple[str, str]
    eps: float
    pre_norm: bool
    """Whether a norm comes before each branch, or after its residual add."""
    scales: tuple[str, str] | None = None
    """The tensors that scale each branch, channel by channel."""


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """What attention knows of its tokens. Make it before the layers, which then share it."""

    grid: Grid | None = None
    """How they lie in an image, row by row."""
    key_mask: Value | None = None
    """`[batch, keys]`; a key is hidden where it is 0."""
    bias: Value | None = None
    """`[batch, heads, queries, keys]`, added to the scores. It takes the place of a mask."""
    rope: tuple[Value, Value] | None = None
    """Cosines and sines, a row for each token, or for each of a window's."""
    interleaved: bool = False
    """Whether RoPE pairs neighbours, or a head's two halves."""
