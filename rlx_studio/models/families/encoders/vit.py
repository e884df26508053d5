"""ViT and DINOv2: pre-norm transformers over an image's patches and a class token."""

import math

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.layer import encoder_layers
from rlx_studio.flow.encoder.parts import dense, first_token, norm
from rlx_studio.flow.encoder.specs import (
    EncoderAttentionSpec,
    EncoderFfnSpec,
    EncoderLayerSpec,
    Tokens,
)
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Expand
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.image import ImageWorkload, PatchEncoder
from rlx_studio.models.files.config import ACTIVATIONS, Config

_DINOV2_CROP = 224
"""What DINOv2's image processor gives, though its configs name the size of its position table."""


class _ClassTokenEncoder(PatchEncoder):
    renames = ((r"^(vit|dinov2)\.", ""),)
    ffn: EncoderFfnSpec
    norms: tuple[str, str]
    scales: tuple[str, str] | None = None

    def read_common(self, config: Config, stem: str, *, eps: float, patch: int) -> None:
        self.geometry = fields.geometry(config, eps=eps)
        self.read_patches(config, image=224, patch=patch)
        self.qkv_bias = config.flag("qkv_bias", True)
        self.labels = fields.labels(config, stem)
        if self.labels:
            self.output = "logits"

    def encode(self, emit: Emit, image: Value) -> Value:
        size = self.geometry
        x, grid = self.patches(emit, image, "embeddings.patch_embeddings.projection")
        token = emit.load_param("embeddings.cls_token", shape=(1, 1, size.hidden))
        token = token.apply(Expand((x.shape[0], 1, size.hidden)))
        x = emit.module.concat([token, x], axis=1, name="with_cls_token")
        stored = (1, 1 + math.prod(self.grid), size.hidden)
        x = self.add_positions(emit, x, "embeddings.position_embeddings", stored, grid)
        x = encoder_layers(emit, x, map(self.layer, range(size.layers)), Tokens())
        return norm(emit, x, "layernorm", size.eps, "final_norm")

    def layer(self, index: int) -> EncoderLayerSpec:
        q, k, v = (f"attention.attention.{part}" for part in ("query", "key", "value"))
        return EncoderLayerSpec(
            prefix=f"encoder.layer.{index}",
            attention=EncoderAttentionSpec(
                qkv=(q, k, v),
                out="attention.output.dense",
                num_heads=self.geometry.heads,
                head_dim=self.geometry.head_dim,
                qkv_bias=self.qkv_bias,
            ),
            ffn=self.ffn,
            norms=self.norms,
            scales=self.scales,
            eps=self.geometry.eps,
            pre_norm=True,
        )


class Vit(_ClassTokenEncoder):
    norms = ("layernorm_before", "layernorm_after")

    def read(self, config: Config) -> None:
        self.read_common(config, "ViT", eps=1e-12, patch=16)
        self.ffn = EncoderFfnSpec(
            up="intermediate.dense",
            down="output.dense",
            intermediate_size=config.size("intermediate_size", 3072),
            activation=self.geometry.activation,
        )
        config.ignore("encoder_stride")
        self.pooler_width = config.size("pooler_output_size", self.geometry.hidden)
        self.pooler_activation = config.choice("pooler_act", ACTIVATIONS | {"tanh": "tanh"}, "tanh")

    def forward(self, emit: Emit, x: Value, workload: ImageWorkload) -> Value:
        x = self.encode(emit, x)
        if self.labels:
            return dense(emit, first_token(x), "classifier", self.labels, "classifier")
        if self.stores("pooler.dense.weight"):
            width, act = self.pooler_width, self.pooler_activation
            pooled = dense(emit, first_token(x), "pooler.dense", width, "pooler", activation=act)
            emit.add_output("pooler_output", pooled)
        return x


class Dinov2(_ClassTokenEncoder):
    norms = ("norm1", "norm2")
    scales = ("layer_scale1.lambda1", "layer_scale2.lambda1")

    def read(self, config: Config) -> None:
        self.read_common(config, "Dinov2", eps=1e-6, patch=14)
        self.image_size = min(self.image_size, (_DINOV2_CROP, _DINOV2_CROP))
        config.ignore("apply_layernorm", "reshape_hidden_states")  # For use as a backbone.
        config.ignore("layerscale_value", "use_mask_token")  # For training.
        inner = int(self.geometry.hidden * config.number("mlp_ratio", 4))
        self.ffn = EncoderFfnSpec(
            up="mlp.fc1",
            down="mlp.fc2",
            intermediate_size=inner,
            activation=self.geometry.activation,
        )
        if config.flag("use_swiglu_ffn"):
            self.ffn = EncoderFfnSpec(
                gate="mlp.weights_in",
                up="mlp.weights_in",
                down="mlp.weights_out",
                intermediate_size=8 * math.ceil(2 * inner // 3 / 8),
                activation="silu",
            )

    def forward(self, emit: Emit, x: Value, workload: ImageWorkload) -> Value:
        x = self.encode(emit, x)
        if not self.labels:
            emit.add_output("pooler_output", first_token(x))
            return x
        with emit.module.scope("head"):
            patches = x.narrow(1, 1, x.shape[1] - 1, name="patches").transpose(0, 2, 1)
            mean = patches.reduce("mean").reshape(x.shape[0], -1)
            features = emit.module.concat([first_token(x), mean], axis=1)
            return dense(emit, features, "classifier", self.labels, "classifier")
