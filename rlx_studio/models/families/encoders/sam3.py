"""SAM 3's image encoder: a ViT with windows and RoPE, and a pyramid made from its last layer."""

import math

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import grids, position_tables
from rlx_studio.flow.encoder.layer import encoder_layer
from rlx_studio.flow.encoder.parts import norm
from rlx_studio.flow.encoder.specs import (
    EncoderAttentionSpec,
    EncoderFfnSpec,
    EncoderLayerSpec,
    Grid,
    Tokens,
)
from rlx_studio.ir.blocks import Linear
from rlx_studio.ir.builder import Value
from rlx_studio.ir.spatial import Pool
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.image import ImageWorkload, PatchEncoder
from rlx_studio.models.files.config import Config

_SCALES = [4.0, 2.0, 1.0, 0.5]


class Sam3(PatchEncoder):
    renames = ((r"^(detector_model\.)?vision_encoder\.", ""), (r"^backbone\.", ""))
    preset_name = "sam3"
    resizes = False

    def own_config(self, config: Config) -> Config:
        return fields.vision_config(config, "sam3_vit_model", "sam3_vision_model")

    def read(self, config: Config) -> None:
        self.scales: list[float] = []
        if self.family != "sam3_vit_model":
            self.read_neck(config)
            config = config.section("backbone_config")
            fields.require_encoder(config)
        config.require(model_type="sam3_vit_model", layer_scale_init_value=None, qkv_bias=True)
        self.geometry = fields.geometry(config, eps=1e-6, hidden=1024, heads=16, layers=32)
        if self.geometry.head_dim % 4:
            raise config.refusal("hidden_size", "a grid's RoPE needs heads in multiples of 4")
        self.read_patches(config, image=1008, patch=14)
        self.tile = self.patches_in(config, "pretrain_image_size", 336)
        for key, (rows, columns) in (("image_size", self.grid), ("pretrain_image_size", self.tile)):
            if rows != columns:
                raise config.refusal(key, "it must be square")
        self.intermediate = config.size("intermediate_size", 4736)
        self.window = config.size("window_size", 24)
        self.global_layers = fields.indices(config, "global_attn_indexes", [7, 15, 23, 31])
        self.theta = fields.rope_theta(config, "axial", "rope_theta", 10000)

    def read_neck(self, config: Config) -> None:
        config.ignore("backbone_feature_sizes", "hidden_act", "layer_norm_eps")
        config.ignore("fpn_kernel_size", "fpn_stride", "num_feature_levels", "image_size")
        self.pyramid_width = config.size("fpn_hidden_size", 256)
        self.scales = config.items("scale_factors", float) or _SCALES
        if not set(self.scales) <= set(_SCALES):
            raise config.refusal("scale_factors", f"each must be one of {_SCALES}")

    def forward(self, emit: Emit, x: Value, workload: ImageWorkload) -> Value:
        size = self.geometry
        x, grid = self.patches(emit, x, "embeddings.patch_embeddings.projection", bias=False)
        key = "embeddings.position_embeddings"
        tile = emit.weights.weight(key, (1, math.prod(self.tile), size.hidden))
        positions = position_tables.computed(
            emit, key, x.shape[1:], position_tables.tiled, tile, self.tile, grid
        )
        x = x.map("add", positions, name="positions")
        x = norm(emit, x, "layer_norm", size.eps, "embed_norm")
        windowed, whole = self.tokens(emit, (self.window, self.window)), self.tokens(emit, grid)
        for index in range(size.layers):
            spec = self.layer(index)
            with emit.module.scope(f"layer{index}"):
                x = encoder_layer(emit, x, spec, windowed if spec.attention.window else whole)
        for level, scale in enumerate(self.scales):
            with emit.module.scope(f"neck/level{level}"):
                features = self.level(emit, grids.as_image(x, grid), level, scale)
            emit.add_output(f"fpn_hidden_states.{level}", features)
        return x

    def tokens(self, emit: Emit, span: Grid) -> Tokens:
        """Whatever attention spans, RoPE turns across it as far as it does across a window."""
        step = self.window / span[1]
        rope = position_tables.grid_rope(emit, span, self.geometry.head_dim, self.theta, step)
        return Tokens(grid=self.grid, rope=rope, interleaved=True)

    def layer(self, index: int) -> EncoderLayerSpec:
        return EncoderLayerSpec(
            prefix=f"layers.{index}",
            attention=EncoderAttentionSpec(
                qkv=("attention.q_proj", "attention.k_proj", "attention.v_proj"),
                out="attention.o_proj",
                num_heads=self.geometry.heads,
                head_dim=self.geometry.head_dim,
                window=None if index in self.global_layers else self.window,
            ),
            ffn=EncoderFfnSpec(
                up="mlp.fc1",
                down="mlp.fc2",
                intermediate_size=self.intermediate,
                activation=self.geometry.activation,
            ),
            norms=("layer_norm1", "layer_norm2"),
            eps=self.geometry.eps,
            pre_norm=True,
        )

    def level(self, emit: Emit, x: Value, level: int, scale: float) -> Value:
        prefix, width = f"neck.fpn_layers.{level}", self.pyramid_width
        if scale < 1:
            x = x.apply(Pool("max", (2, 2), (2, 2)), name="pool")
        if scale >= 2:
            x = _upsample(emit, x, f"{prefix}.scale_layers.0", "up1")
        if scale >= 4:
            x = _upsample(emit, x.map("gelu", name="act"), f"{prefix}.scale_layers.2", "up2")
        x = grids.conv(emit, x, f"{prefix}.proj1", width, "proj1")
        return grids.conv(emit, x, f"{prefix}.proj2", width, "proj2", size=(3, 3), padding=(1, 1))


def _upsample(emit: Emit, image: Value, key: str, name: str) -> Value:
    """A 2×2 transposed convolution of stride 2: each cell is projected onto a square of four."""
    batch, channels, rows, columns = image.shape
    weight = emit.load_param(f"{key}.weight", shape=(channels, channels // 2, 2, 2))
    bias = emit.load_param(f"{key}.bias", shape=(channels // 2,))
    rows_out = weight.reshape(channels, -1).transpose(1, 0)
    squares = grids.as_tokens(image).apply(Linear(), rows_out, name=name)
    squares = squares.reshape(batch, rows, columns, -1, 2, 2).transpose(0, 3, 1, 4, 2, 5)
    doubled = squares.reshape(batch, -1, 2 * rows, 2 * columns)
    return doubled.map("add", bias.reshape(-1, 1, 1), name=f"{name}_bias")
