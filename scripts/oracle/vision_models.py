"""Image encoders, parts of the Segment Anything family and the FLUX.2 transformer."""

from functools import partial
from typing import Any

import torch
import transformers as hf
from diffusers import Flux2Transformer2DModel
from draws import Draw, Subject
from reference import Recipe
from torch import Tensor
from transformers.models.sam2_video.modeling_sam2_video import Sam2VideoMemoryAttention
from write_folder import diffusion, pretrained, submodule

POOLED = ("last_hidden_state", "pooler_output")
SAM2_MEMORY_WIDTH = 64  # fixed by the architecture


def _pixels(draw: Draw, height: int, width: int) -> dict[str, Tensor]:
    return {"pixel_values": draw.normal(draw.batch(), 3, height, width)}


def _vit(draw: Draw, head_dim: int, grid: int) -> dict[str, Any]:
    heads, patch = draw.between(3, 5), draw.between(3, 7)
    return {
        "hidden_size": heads * head_dim,
        "num_attention_heads": heads,
        "num_hidden_layers": draw.between(2, 3),
        "patch_size": patch,
        "image_size": patch * grid,
    }


def vit(draw: Draw) -> Subject:
    config = hf.ViTConfig(
        **_vit(draw, draw.between(9, 15), grid=draw.between(3, 6)),
        intermediate_size=draw.between(53, 111),
        layer_norm_eps=draw.eps(),
        num_labels=draw.between(7, 19),
    )
    side = config.image_size
    return Subject(hf.ViTForImageClassification(config), _pixels(draw, side, side), ("logits",))


def dinov2(draw: Draw) -> Subject:
    fields = _vit(draw, draw.between(9, 15), grid=draw.between(3, 6))
    config = hf.Dinov2Config(**fields, mlp_ratio=draw.between(2, 4), layer_norm_eps=draw.eps())
    side = config.image_size
    return Subject(hf.Dinov2Model(config), _pixels(draw, side, side), POOLED)


def dinov2_resized(draw: Draw) -> Subject:
    """Fewer rows of patches than the position table has, more columns, and pixels left over."""
    config = hf.Dinov2Config(
        **_vit(draw, draw.between(7, 11), grid=5),
        use_swiglu_ffn=True,
        qkv_bias=False,
        num_labels=draw.between(7, 19),
    )
    height, width = (config.patch_size * n + 1 for n in (draw.between(2, 4), draw.between(6, 8)))
    model = hf.Dinov2ForImageClassification(config)
    return Subject(model, _pixels(draw, height, width), ("logits",))


def siglip_vision(draw: Draw) -> Subject:
    config = hf.SiglipVisionConfig(
        **_vit(draw, draw.between(9, 15), grid=draw.between(3, 6)),
        intermediate_size=draw.between(53, 111),
        layer_norm_eps=draw.eps(),
    )
    side = config.image_size
    return Subject(hf.SiglipVisionModel(config), _pixels(draw, side, side), POOLED)


def resnet(draw: Draw) -> Subject:
    config = hf.ResNetConfig(
        embedding_size=draw.between(7, 13),
        hidden_sizes=[draw.between(width, width + 9) for width in (17, 29, 43, 61)],
        depths=[draw.between(1, 2), draw.between(1, 2), 2, draw.between(1, 2)],
        layer_type="bottleneck",
        num_labels=draw.between(7, 19),
    )
    inputs = _pixels(draw, draw.between(41, 70), draw.between(41, 70))
    return Subject(hf.ResNetForImageClassification(config), inputs, ("logits",))


def resnet_basic(draw: Draw) -> Subject:
    config = hf.ResNetConfig(
        embedding_size=draw.between(7, 13),
        hidden_sizes=[draw.between(width, width + 5) for width in (9, 17)],
        depths=[draw.between(1, 2), 2],
        layer_type="basic",
        hidden_act="silu",
        downsample_in_first_stage=True,
    )
    inputs = _pixels(draw, draw.between(33, 50), draw.between(33, 50))
    return Subject(hf.ResNetModel(config), inputs, POOLED)


def sam_vision(draw: Draw) -> Subject:
    grid, window = draw.pick((5, 3), (7, 3), (6, 4), (7, 4))  # windows need padding
    config = hf.SamVisionConfig(
        **_vit(draw, draw.between(9, 15), grid),
        mlp_dim=draw.between(53, 111),
        output_channels=draw.between(13, 27),
        window_size=window,
        global_attn_indexes=[1],
    )
    side = config.image_size
    return Subject(hf.SamVisionModel(config), _pixels(draw, side, side), ("last_hidden_state",))


def sam2_vision(draw: Draw) -> Subject:
    width, side = draw.between(4, 7), draw.pick(64, 96)
    widths = [width, 2 * width, 4 * width, 8 * width]
    blocks = [1, draw.between(1, 2), 3, 2]
    background = draw.pick(3, 5, 7)
    backbone = hf.Sam2HieraDetConfig(
        hidden_size=width,
        image_size=[side, side],
        blocks_per_stage=blocks,
        embed_dim_per_stage=widths,
        num_attention_heads_per_stage=[1, 2, draw.pick(2, 4), draw.pick(4, 8)],
        window_size_per_stage=[draw.pick(4, 8), draw.pick(2, 4), 4 if side == 96 else 6, 2],
        global_attention_blocks=[sum(blocks[:3]) - 1],
        window_positional_embedding_background_size=[background, background],
        mlp_ratio=draw.pick(2.0, 3.0),
    )
    config = hf.Sam2VisionConfig(
        backbone_config=backbone,
        backbone_channel_list=widths[::-1],
        backbone_feature_sizes=[[side // stride] * 2 for stride in (4, 8, 16)],
        fpn_hidden_size=draw.pick(8, 12),
    )
    outputs = ("last_hidden_state", "fpn_hidden_states")
    return Subject(hf.Sam2VisionModel(config), _pixels(draw, side, side), outputs)


def sam2_memory_attention(draw: Draw) -> Subject:
    heads, grid, batch = draw.between(1, 2), draw.between(3, 5), draw.batch()
    hidden = heads * draw.pick(12, 20, 28)
    config = hf.Sam2VideoConfig(
        memory_attention_hidden_size=hidden,
        memory_attention_num_attention_heads=heads,
        memory_attention_num_layers=draw.between(2, 3),
        memory_attention_feed_forward_hidden_size=draw.between(53, 111),
        memory_attention_rope_feat_sizes=[grid, grid],
        attn_implementation="eager",
    )
    pointers = draw.between(3, 9)
    memory_tokens = draw.between(2, 3) * grid * grid + pointers
    inputs = {
        "current_vision_features": draw.normal(grid * grid, batch, hidden),
        "current_vision_position_embeddings": draw.normal(grid * grid, batch, hidden),
        "memory": draw.normal(memory_tokens, batch, SAM2_MEMORY_WIDTH),
        # The misspelling is the library's keyword.
        "memory_posision_embeddings": draw.normal(memory_tokens, batch, SAM2_MEMORY_WIDTH),
        "num_object_pointer_tokens": pointers,
    }
    return Subject(Sam2VideoMemoryAttention(config), inputs, ("output",))


def _sam3_backbone(draw: Draw) -> Any:
    grid, window = draw.pick((5, 3), (7, 3), (6, 4), (7, 4))  # windows need padding
    fields = _vit(draw, draw.pick(12, 16, 20), grid)
    return hf.Sam3ViTConfig(
        **fields,
        intermediate_size=draw.between(53, 111),
        pretrain_image_size=window * fields["patch_size"],
        window_size=window,
        global_attn_indexes=[1],
        layer_norm_eps=draw.eps(),
        rope_parameters={"rope_type": "axial", "rope_theta": draw.pick(100.0, 10000.0)},
    )


def sam3_vit(draw: Draw) -> Subject:
    config = _sam3_backbone(draw)
    side = config.image_size
    return Subject(hf.Sam3ViTModel(config), _pixels(draw, side, side), ("last_hidden_state",))


def sam3_vision(draw: Draw) -> Subject:
    backbone = _sam3_backbone(draw)
    config = hf.Sam3VisionConfig(backbone_config=backbone, fpn_hidden_size=draw.pick(4, 8))
    side, outputs = backbone.image_size, ("last_hidden_state", "fpn_hidden_states")
    return Subject(hf.Sam3VisionModel(config), _pixels(draw, side, side), outputs)


def flux2(draw: Draw) -> Subject:
    axes = draw.pick((2, 4, 4, 2), (2, 4, 4, 4), (4, 4, 4, 4), (2, 6, 6, 4))
    channels, text_width = draw.between(6, 17), draw.between(15, 29)
    model = Flux2Transformer2DModel(
        in_channels=channels,
        num_layers=draw.between(1, 2),
        num_single_layers=draw.between(2, 3),
        attention_head_dim=sum(axes),
        num_attention_heads=draw.between(2, 3),
        joint_attention_dim=text_width,
        timestep_guidance_channels=draw.pick(16, 20, 32),
        mlp_ratio=draw.pick(2.0, 3.0),
        axes_dims_rope=axes,
        rope_theta=draw.pick(100, 2000),
    )
    batch, rows, columns = draw.batch(), draw.between(3, 5), draw.between(3, 5)
    words = draw.between(5, 11)
    inputs = {
        "hidden_states": draw.normal(batch, rows * columns, channels),
        "encoder_hidden_states": draw.normal(batch, words, text_width),
        # Multiples of 1/64 stay exact when the model multiplies them by 1000.
        "timestep": (1 + draw.integers(63, batch)) / 64,
        "guidance": (64 + draw.integers(192, batch)) / 64,
        "img_ids": _coordinates(1, rows, columns, 1),
        "txt_ids": _coordinates(1, 1, 1, words),
    }
    return Subject(model, inputs, ("sample",))


def _coordinates(*extents: int) -> Tensor:
    """Every point of a grid as one row of float coordinates."""
    return torch.cartesian_prod(*(torch.arange(extent) for extent in extents)).float()


CASES = {
    "vit": Recipe(vit, pretrained),
    "dinov2": Recipe(dinov2, pretrained),
    "dinov2_resized": Recipe(dinov2_resized, pretrained),
    "siglip_vision": Recipe(siglip_vision, pretrained),
    "resnet": Recipe(resnet, pretrained),
    "resnet_basic": Recipe(resnet_basic, pretrained),
    "sam_vision": Recipe(sam_vision, pretrained),
    "sam2_vision": Recipe(sam2_vision, pretrained),
    "sam2_memory_attention": Recipe(
        sam2_memory_attention, partial(submodule, prefix="memory_attention.")
    ),
    "sam3_vit": Recipe(sam3_vit, pretrained),
    "sam3_vision": Recipe(sam3_vision, pretrained),
    "flux2": Recipe(flux2, diffusion),
}
