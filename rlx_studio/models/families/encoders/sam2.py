"""SAM 2's image encoder: Hiera, whose stages pool their queries, under a feature pyramid."""

import math
from collections.abc import Callable

import numpy as np

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import grids, position_tables
from rlx_studio.flow.encoder.attention import self_attention
from rlx_studio.flow.encoder.parts import dense, feed_forward, norm
from rlx_studio.flow.encoder.specs import EncoderAttentionSpec, EncoderFfnSpec, Grid, Tokens
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Expand
from rlx_studio.ir.types import Array
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.image import ImageEncoder, ImageWorkload
from rlx_studio.models.files.config import ACTIVATIONS, Config


class Sam2(ImageEncoder):
    renames = ((r"^vision_encoder\.", ""),)
    preset_name = "sam2"

    def own_config(self, config: Config) -> Config:
        return fields.vision_config(config, "sam2_vision_model")

    def read(self, config: Config) -> None:
        config.ignore("backbone_feature_sizes", "hidden_act", "layer_norm_eps")
        self.read_backbone(config.section("backbone_config"))
        config.require(backbone_channel_list=self.widths[::-1])
        config.require(fpn_kernel_size=1, fpn_stride=1, fpn_padding=0)
        config.require(fpn_interpolation_mode="nearest", fuse_type="sum")
        self.pyramid_width = config.size("fpn_hidden_size", 256)
        self.top_down = fields.indices(config, "fpn_top_down_levels", [2, 3])
        self.levels = config.size("num_feature_levels", 3)

    def read_backbone(self, config: Config) -> None:
        fields.require_encoder(config)
        config.require(model_type="sam2_hiera_det_model")
        config.ignore("num_attention_heads")
        self.channels = config.size("num_channels", 3)
        self.image_size = fields.pair(config, "image_size", 1024)
        self.patch = fields.pair(config, "patch_kernel_size", 7)
        self.stride = fields.pair(config, "patch_stride", 4)
        self.padding = fields.pair(config, "patch_padding", 3, least=0)
        self.background = fields.pair(config, "window_positional_embedding_background_size", 7)
        self.eps = config.number("layer_norm_eps", 1e-6)
        self.activation = config.choice("hidden_act", ACTIVATIONS, "gelu")
        self.mlp_ratio = config.number("mlp_ratio", 4)
        self.global_blocks = fields.indices(config, "global_attention_blocks", [5, 7, 9])

        self.depths = fields.depths(config, "blocks_per_stage", [1, 2, 7, 2])
        self.widths, self.heads, self.windows = (
            fields.sizes(config, f"{key}_per_stage", default, count=len(self.depths))
            for key, default in (
                ("embed_dim", [96, 192, 384, 768]),
                ("num_attention_heads", [1, 2, 4, 8]),
                ("window_size", [8, 4, 14, 7]),
            )
        )
        config.require(hidden_size=self.widths[0])
        if any(width % heads for width, heads in zip(self.widths, self.heads, strict=True)):
            raise config.refusal("embed_dim_per_stage", f"they must split into {self.heads} heads")
        config.require(query_stride=[2, 2], num_query_pool_stages=len(self.depths) - 1)
        if any(window % 2 for window in self.windows[:-1]):
            raise config.refusal("window_size_per_stage", "pooled windows must be even")

    def size_fault(self, size: Grid) -> str | None:
        unit = math.lcm(self.windows[0], 2 ** (len(self.depths) - 1))
        down, across = (unit * stride for stride in self.stride)
        fits = size[0] % down == 0 and size[1] % across == 0
        return None if fits else f"in multiples of {down}×{across}"

    def forward(self, emit: Emit, x: Value, workload: ImageWorkload) -> Value:
        x = grids.conv(
            emit,
            x,
            "backbone.patch_embed.projection",
            self.widths[0],
            "patch_embed",
            size=self.patch,
            stride=self.stride,
            padding=self.padding,
        )
        grid, stages = grids.grid_of(x), []
        x = grids.as_tokens(x).map("add", self.positions(emit, grid), name="positions")
        for stage, depth in enumerate(self.depths):
            for place in range(depth):
                index, pools = sum(self.depths[:stage]) + place, stage > 0 and place == 0
                with emit.module.scope(f"layer{index}"):
                    x = self.block(emit, x, grid, index, stage, pools)
                grid = (grid[0] // 2, grid[1] // 2) if pools else grid
            stages.append((x, grid))
        with emit.module.scope("neck"):
            pyramid = self.pyramid(emit, [grids.as_image(*stage) for stage in stages])
        for level, features in enumerate(pyramid[: self.levels]):
            emit.add_output(f"fpn_hidden_states.{level}", features)
        return x.reshape(x.shape[0], *grid, -1)

    def positions(self, emit: Emit, grid: Grid) -> Value:
        width, side = self.widths[0], self.windows[0]
        background = emit.weights.weight("backbone.pos_embed", (1, width, *self.background))
        window = emit.weights.weight("backbone.pos_embed_window", (1, width, side, side))
        shape = (math.prod(grid), width)
        return position_tables.computed(
            emit, background.name, shape, _positions, background, window, grid
        )

    def block(self, emit: Emit, x: Value, grid: Grid, index: int, stage: int, pools: bool) -> Value:
        """A block that `pools` widens its tokens, and keeps the windows of the stage before."""
        prefix, width = f"backbone.blocks.{index}", self.widths[stage]
        attention = EncoderAttentionSpec(
            qkv=("attn.qkv",),
            out="attn.proj",
            num_heads=self.heads[stage],
            head_dim=width // self.heads[stage],
            window=None if index in self.global_blocks else self.windows[stage - pools],
            query_pool=2 if pools else 1,
        )
        ffn = EncoderFfnSpec(
            up="mlp.proj_in",
            down="mlp.proj_out",
            intermediate_size=int(width * self.mlp_ratio),
            activation=self.activation,
        )
        normed = norm(emit, x, f"{prefix}.layer_norm1", self.eps, "attn_norm")
        if pools:
            x = dense(emit, normed, f"{prefix}.proj", width, "shortcut")
            x = grids.max_pool(x, grid, 2, "shortcut_pool")
        attended = self_attention(emit, normed, prefix, attention, Tokens(grid=grid), width)
        x = x.map("add", attended, name="attn_residual")
        normed = norm(emit, x, f"{prefix}.layer_norm2", self.eps, "mlp_norm")
        return x.map("add", feed_forward(emit, normed, prefix, ffn, self.eps), name="mlp_residual")

    def pyramid(self, emit: Emit, stages: list[Value]) -> list[Value]:
        """Each stage's features at one width, the finest first."""
        levels: list[Value] = []
        for index, (level, image) in enumerate(reversed(list(enumerate(stages)))):
            x = grids.conv(emit, image, f"neck.convs.{index}", self.pyramid_width, f"level{level}")
            if levels and level in self.top_down:
                x = x.map("add", _doubled(levels[-1]), name=f"top_down{level}")
            levels.append(x)
        return levels[::-1]


def _positions(background: Array, window: Array, grid: Grid) -> Array:
    def cover(table: Array, how: Callable[[Array, Grid, Grid], Array]) -> Array:
        return how(table[0].transpose(1, 2, 0), table.shape[2:], grid)

    return np.asarray(
        cover(background, position_tables.resized) + cover(window, position_tables.tiled)
    )


def _doubled(image: Value) -> Value:
    batch, channels, rows, columns = image.shape
    cells = image.reshape(batch, channels, rows, 1, columns, 1)
    squares = cells.apply(Expand((batch, channels, rows, 2, columns, 2)), name="upsample")
    return squares.reshape(batch, channels, 2 * rows, 2 * columns)
