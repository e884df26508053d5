"""SAM's image encoder: a ViT with windows and relative positions, and a convolutional neck."""

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import grids
from rlx_studio.flow.encoder.layer import encoder_layers
from rlx_studio.flow.encoder.parts import norm
from rlx_studio.flow.encoder.specs import (
    EncoderAttentionSpec,
    EncoderFfnSpec,
    EncoderLayerSpec,
    Tokens,
)
from rlx_studio.ir.builder import Value
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.image import ImageWorkload, PatchEncoder
from rlx_studio.models.files.config import Config

_NECK_EPS = 1e-6


class Sam(PatchEncoder):
    renames = ((r"^vision_encoder\.", ""),)
    preset_name = "sam_encoder"
    resizes = False

    def own_config(self, config: Config) -> Config:
        return fields.vision_config(config, "sam_vision_model")

    def read(self, config: Config) -> None:
        config.ignore("num_pos_feats", "scale", "projection_dim", "intermediate_size")
        self.geometry = size = fields.geometry(config, eps=1e-6)
        self.read_patches(config, image=1024, patch=16)
        self.intermediate = config.size("mlp_dim", int(size.hidden * config.number("mlp_ratio", 4)))
        self.neck_width = config.size("output_channels", 256)
        self.qkv_bias = config.flag("qkv_bias", True)
        self.absolute = config.flag("use_abs_pos", True)
        self.relative = config.flag("use_rel_pos", True)
        self.window = config.size("window_size", 14, least=0)
        self.global_layers = fields.indices(config, "global_attn_indexes", [2, 5, 8, 11])

    def forward(self, emit: Emit, x: Value, workload: ImageWorkload) -> Value:
        size = self.geometry
        x, grid = self.patches(emit, x, "patch_embed.projection")
        if self.absolute:
            x = self.add_positions(emit, x, "pos_embed", (1, *grid, size.hidden), grid)
        x = encoder_layers(emit, x, map(self.layer, range(size.layers)), Tokens(grid=grid))
        with emit.module.scope("neck"):
            return self.neck(emit, self.neck(emit, grids.as_image(x, grid), 1, side=1), 2, side=3)

    def neck(self, emit: Emit, image: Value, number: int, side: int) -> Value:
        """A convolution, and a norm over its channels."""
        name, size, padding = f"conv{number}", (side, side), (side // 2, side // 2)
        key, width = f"neck.{name}", self.neck_width
        image = grids.conv(emit, image, key, width, name, size=size, padding=padding, bias=False)
        x = grids.as_tokens(image)
        x = norm(emit, x, f"neck.layer_norm{number}", _NECK_EPS, f"norm{number}")
        return grids.as_image(x, self.grid)

    def layer(self, index: int) -> EncoderLayerSpec:
        return EncoderLayerSpec(
            prefix=f"layers.{index}",
            attention=EncoderAttentionSpec(
                qkv=("attn.qkv",),
                out="attn.proj",
                num_heads=self.geometry.heads,
                head_dim=self.geometry.head_dim,
                qkv_bias=self.qkv_bias,
                window=None if index in self.global_layers else self.window,
                relative_tables=("attn.rel_pos_h", "attn.rel_pos_w") if self.relative else None,
            ),
            ffn=EncoderFfnSpec(
                up="mlp.lin1",
                down="mlp.lin2",
                intermediate_size=self.intermediate,
                activation=self.geometry.activation,
            ),
            norms=("layer_norm1", "layer_norm2"),
            eps=self.geometry.eps,
            pre_norm=True,
        )
