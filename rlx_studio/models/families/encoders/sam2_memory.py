"""SAM 2's memory attention: a frame's features attend to earlier frames and to object pointers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import position_tables
from rlx_studio.flow.encoder.attention import attend, rotate, self_attention
from rlx_studio.flow.encoder.parts import dense, feed_forward, norm
from rlx_studio.flow.encoder.specs import EncoderAttentionSpec, EncoderFfnSpec, Tokens
from rlx_studio.flow.shape import Shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import Array
from rlx_studio.limits import LAYERS
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.base import Encoder, captioned, lengths
from rlx_studio.models.families.encoders.sam2 import Sam2
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.config import ACTIVATIONS, Config
from rlx_studio.models.inputs import require_names
from rlx_studio.models.model import Model, Workload

_FEATURES = "current_vision_features"
_FEATURE_POSITIONS = "current_vision_position_embeddings"
_MEMORY_POSITIONS = "memory_posision_embeddings"  # As `transformers` spells it.
_POINTERS = "num_object_pointer_tokens"

_OWN_KEYS = ("memory_attention_", "rope_")
"""How its keys begin, in the config of the whole video model."""

_MEMORY_WIDTH = 64
_POSITION_GAIN = 0.1
_EPS = 1e-5


def sam2_video(source: ModelFiles) -> Model:
    """A whole video model opens as its image encoder, and any other as its memory attention."""
    whole = {"sam2videomodel", "sam2model"} & set(source.config.names("architectures"))
    return Sam2(source) if whole else Sam2MemoryAttention(source)


@dataclass(frozen=True, kw_only=True)
class MemoryWorkload(Workload):
    """`seq` counts one frame's tokens."""

    frames: int
    pointers: int

    def __str__(self) -> str:
        frames = "1 frame" if self.frames == 1 else f"{self.frames} frames"
        memory = f"{frames} and {self.pointers} pointer tokens"
        return captioned(self.batch, f"{self.seq} tokens over {memory}")


class _Memory(NamedTuple):
    keys: Value
    values: Value
    tokens: Tokens


class Sam2MemoryAttention(Encoder[MemoryWorkload]):
    preset_name = "sam2_memory_attention"
    output = "output"

    def own_config(self, config: Config) -> Config:
        config.ignore(*(key for key in config.values if not key.startswith(_OWN_KEYS)))
        return config

    def read(self, config: Config) -> None:
        key = "memory_attention_{}".format
        sites = {"self_attn": False, "cross_attn_queries": False, "cross_attn_keys": True}
        config.require(**{key(f"apply_pe_at_{site}"): adds for site, adds in sites.items()})
        heads = config.size(key("num_attention_heads"), 1)
        shares = heads * config.size(key("downsample_rate"), 1)
        reason = "a grid's RoPE needs each head's width to be a multiple of 4"
        self.hidden = fields.divisible(config, key("hidden_size"), 256, 4 * shares, reason)
        self.layers = config.size(key("num_layers"), 4, most=LAYERS.most)
        self.attention = EncoderAttentionSpec(
            qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            out="self_attn.o_proj",
            num_heads=heads,
            head_dim=self.hidden // shares,
        )
        self.ffn = EncoderFfnSpec(
            up="linear1",
            down="linear2",
            intermediate_size=config.size(key("feed_forward_hidden_size"), 2048),
            activation=config.choice(key("feed_forward_hidden_act"), ACTIVATIONS, "relu"),
        )
        self.grid = fields.pair(config, key("rope_feat_sizes"), 64)[::-1]
        self.theta = fields.rope_theta(config, "axial", key("rope_theta"), 10000)
        self.frames = config.size("num_maskmem", 7)
        objects = config.size("max_object_pointers_in_encoder", 16)
        self.pointers = objects * (self.hidden // _MEMORY_WIDTH)

    def inputs(self, workload: MemoryWorkload) -> dict[str, Shape]:
        features = Shape((workload.seq, workload.batch, self.hidden))
        remembered = workload.frames * workload.seq + workload.pointers
        memory = Shape((remembered, workload.batch, _MEMORY_WIDTH))
        return {
            _FEATURES: features,
            _FEATURE_POSITIONS: features,
            "memory": memory,
            _MEMORY_POSITIONS: memory,
        }

    def default_step(self, batch: int, seq: int | None) -> MemoryWorkload:
        tokens = math.prod(self.grid)
        if seq not in (None, tokens):
            raise StudioError(f"{self.name} takes frames of {tokens} tokens, not {seq}")
        return MemoryWorkload("prefill", batch, tokens, frames=self.frames, pointers=self.pointers)

    def step_for(self, inputs: Mapping[str, Array]) -> tuple[MemoryWorkload, Mapping[str, Array]]:
        optional = [_FEATURE_POSITIONS, _POINTERS]
        require_names(inputs, [_FEATURES, "memory", _MEMORY_POSITIONS], optional)
        tokens, batch, _ = lengths(inputs, _FEATURES, "tokens", "batch", "width")
        remembered, _, _ = lengths(inputs, "memory", "tokens", "batch", "width")
        step = self.default_step(batch, tokens)
        arrays = {_FEATURE_POSITIONS: np.zeros(np.shape(inputs[_FEATURES])), **inputs}
        valid = range(remembered % tokens, remembered + 1, tokens)
        count = np.asarray(arrays.pop(_POINTERS, valid[0]))
        if count.size != 1 or count.item() not in valid:
            raise StudioError(
                f"input {_POINTERS!r} must be one number, which leaves whole frames of {tokens}"
                f" among the memory's {remembered} tokens"
            )
        pointers = int(count.item())
        return replace(step, frames=(remembered - pointers) // tokens, pointers=pointers), arrays

    def forward(self, emit: Emit, x: Value, workload: MemoryWorkload) -> Value:
        x = x.map("add", emit.flow_input(_FEATURE_POSITIONS) * _POSITION_GAIN, name="positions")
        values = emit.flow_input("memory")
        keys = values.map("add", emit.flow_input(_MEMORY_POSITIONS), name="memory_positions")
        x, keys, values = (tensor.transpose(1, 0, 2) for tensor in (x, keys, values))
        cos, sin = position_tables.grid_rope(emit, self.grid, self.attention.head_dim, self.theta)
        frame = Tokens(rope=(cos, sin), interleaved=True)
        rope = (_over_memory(emit, cos, workload, 1), _over_memory(emit, sin, workload, 0))
        memory = _Memory(keys, values, replace(frame, rope=rope))
        for index in range(self.layers):
            with emit.module.scope(f"layer{index}"):
                x = self.layer(emit, x, f"memory_attention.layers.{index}", frame, memory)
        x = norm(emit, x, "memory_attention.layer_norm", _EPS, "final_norm")
        return x.reshape(1, *x.shape)

    def layer(self, emit: Emit, x: Value, prefix: str, frame: Tokens, memory: _Memory) -> Value:
        normed = norm(emit, x, f"{prefix}.layer_norm1", _EPS, "attn_norm")
        attended = self_attention(emit, normed, prefix, self.attention, frame, self.hidden)
        x = x.map("add", attended, name="attn_residual")
        normed = norm(emit, x, f"{prefix}.layer_norm2", _EPS, "cross_norm")
        with emit.module.scope("cross_attn"):
            recalled = self.recall(emit, normed, f"{prefix}.cross_attn_image", frame, memory)
        x = x.map("add", recalled, name="cross_residual")
        normed = norm(emit, x, f"{prefix}.layer_norm3", _EPS, "mlp_norm")
        return x.map("add", feed_forward(emit, normed, prefix, self.ffn, _EPS), name="mlp_residual")

    def recall(self, emit: Emit, x: Value, prefix: str, frame: Tokens, memory: _Memory) -> Value:
        heads, head_dim = self.attention.num_heads, self.attention.head_dim
        q, k, v = (
            dense(emit, source, f"{prefix}.{part}_proj", heads * head_dim, f"{part}_proj")
            for part, source in zip("qkv", (x, memory.keys, memory.values), strict=True)
        )
        q, k = rotate(q, head_dim, frame, "q_rope"), rotate(k, head_dim, memory.tokens, "k_rope")
        return dense(emit, attend(q, k, v, head_dim), f"{prefix}.o_proj", self.hidden, "o_proj")


def _over_memory(emit: Emit, table: Value, workload: MemoryWorkload, unturned: float) -> Value:
    """A frame's RoPE table once for each frame, and then rows that leave the pointers alone."""
    parts = [table] * workload.frames
    if workload.pointers:
        rows = np.full((workload.pointers, table.shape[1]), unturned)
        parts.append(emit.synth_param("rope.pointers", rows))
    return emit.module.concat(parts, axis=0, name="memory_rope") if parts[1:] else parts[0]
