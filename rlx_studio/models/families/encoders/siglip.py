"""SigLIP's image tower: a ViT that pools by attention, with no class token."""

import math

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder.attention import attend
from rlx_studio.flow.encoder.layer import encoder_layers
from rlx_studio.flow.encoder.parts import dense, feed_forward, norm
from rlx_studio.flow.encoder.specs import (
    EncoderAttentionSpec,
    EncoderFfnSpec,
    EncoderLayerSpec,
    Tokens,
)
from rlx_studio.ir.blocks import Linear
from rlx_studio.ir.builder import Value
from rlx_studio.ir.primitives import Expand
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.image import ImageWorkload, PatchEncoder
from rlx_studio.models.files.config import Config


class Siglip(PatchEncoder):
    renames = ((r"^vision_model\.", ""),)

    def own_config(self, config: Config) -> Config:
        return fields.vision_config(config, "siglip_vision_model")

    def read(self, config: Config) -> None:
        self.geometry = fields.geometry(config, eps=1e-6, activation="gelu_pytorch_tanh")
        self.read_patches(config, image=224, patch=16)
        self.pools = config.flag("vision_use_head", True)
        self.ffn = EncoderFfnSpec(
            up="mlp.fc1",
            down="mlp.fc2",
            intermediate_size=config.size("intermediate_size", 3072),
            activation=self.geometry.activation,
        )

    def forward(self, emit: Emit, x: Value, workload: ImageWorkload) -> Value:
        size = self.geometry
        x, grid = self.patches(emit, x, "embeddings.patch_embedding")
        stored = (math.prod(self.grid), size.hidden)
        x = self.add_positions(emit, x, "embeddings.position_embedding.weight", stored, grid)
        x = encoder_layers(emit, x, map(self.layer, range(size.layers)), Tokens())
        x = norm(emit, x, "post_layernorm", size.eps, "final_norm")
        if self.pools:
            with emit.module.scope("head"):
                emit.add_output("pooler_output", self.pool(emit, x))
        return x

    def layer(self, index: int) -> EncoderLayerSpec:
        return EncoderLayerSpec(
            prefix=f"encoder.layers.{index}",
            attention=EncoderAttentionSpec(
                qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
                out="self_attn.out_proj",
                num_heads=self.geometry.heads,
                head_dim=self.geometry.head_dim,
            ),
            ffn=self.ffn,
            norms=("layer_norm1", "layer_norm2"),
            eps=self.geometry.eps,
            pre_norm=True,
        )

    def pool(self, emit: Emit, x: Value) -> Value:
        """One learned query attends to every patch."""
        (batch, _, width), eps = x.shape, self.geometry.eps
        weight = emit.load_param("head.attention.in_proj_weight", shape=(3 * width, width))
        bias = emit.load_param("head.attention.in_proj_bias", shape=(3 * width,))

        def project(x: Value, part: str) -> Value:
            rows = (packed.narrow(0, "qkv".index(part) * width, width) for packed in (weight, bias))
            return x.apply(Linear(), *rows, name=f"{part}_proj")

        probe = emit.load_param("head.probe", shape=(1, 1, width))
        q = project(probe, "q").apply(Expand((batch, 1, width)))
        mixed = attend(q, project(x, "k"), project(x, "v"), self.geometry.head_dim)
        x = dense(emit, mixed, "head.attention.out_proj", width, "o_proj")
        normed = norm(emit, x, "head.layernorm", eps, "mlp_norm")
        x = x.map("add", feed_forward(emit, normed, "head", self.ffn, eps), name="mlp_residual")
        return x.reshape(batch, width)
