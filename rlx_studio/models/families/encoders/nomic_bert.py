"""NomicBERT: a post-norm encoder with RoPE, SwiGLU and no biases in its projections."""

import numpy as np

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import position_tables
from rlx_studio.flow.encoder.layer import encoder_layers
from rlx_studio.flow.encoder.parts import norm
from rlx_studio.flow.encoder.specs import (
    EncoderAttentionSpec,
    EncoderFfnSpec,
    EncoderLayerSpec,
    Tokens,
)
from rlx_studio.ir.builder import Value
from rlx_studio.limits import LAYERS
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.text import TextEncoder
from rlx_studio.models.files.config import Config
from rlx_studio.models.model import Workload

_GATES = {"swiglu": "silu", "geglu": "gelu"}


class NomicBert(TextEncoder):
    """Its first checkpoints spell their configs as GPT-2 does; those keys give the defaults."""

    renames = ((r"^(nomic_)?bert\.", ""),)

    def read(self, config: Config) -> None:
        super().read(config)
        config.require(causal=False, prenorm=False, parallel_block=False, use_rms_norm=False)
        config.require(qkv_proj_bias=False, mlp_fc1_bias=False, mlp_fc2_bias=False)
        config.require(rotary_emb_fraction=1, rotary_emb_interleaved=False)
        config.require(rotary_emb_scale_base=None, rotary_scaling_factor=None)
        config.require(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
        config.require(moe_every_n_layers=0)
        config.ignore("dense_seq_output", "fused_bias_fc", "max_trained_positions")
        config.ignore("pad_vocab_size_multiple", "parallel_block_tied_norm")
        config.ignore("reorder_and_upcast_attn", "use_xentropy")
        self.geometry = size = fields.geometry(
            config,
            hidden=config.size("n_embd", 768),
            heads=config.size("n_head", 12),
            layers=config.size("n_layer", 12, most=LAYERS.most),
            eps=config.number("layer_norm_epsilon", 1e-12),
            activation=config.choice("activation_function", _GATES, "swiglu"),
        )
        self.head_dim = fields.divisible(config, "head_dim", size.head_dim, 2, "RoPE needs pairs")
        self.intermediate = config.size("intermediate_size", config.size("n_inner", 3072))
        self.max_tokens = config.size("max_position_embeddings", config.size("n_positions", 2048))
        self.theta = fields.rope_theta(
            config, "default", "rope_theta", config.number("rotary_emb_base", 1000)
        )

    def forward(self, emit: Emit, x: Value, workload: Workload) -> Value:
        size = self.geometry
        x = norm(emit, self.embed(emit, x, size.hidden), "emb_ln", size.eps, "embed_norm")
        angles = np.outer(
            np.arange(workload.seq), position_tables.frequencies(self.head_dim, self.theta)
        )
        rope = (
            emit.synth_param("rope.cos", np.cos(angles)),
            emit.synth_param("rope.sin", np.sin(angles)),
        )
        tokens = Tokens(key_mask=emit.flow_input("attention_mask"), rope=rope)
        return encoder_layers(emit, x, map(self.layer, range(size.layers)), tokens)

    def layer(self, index: int) -> EncoderLayerSpec:
        return EncoderLayerSpec(
            prefix=f"encoder.layers.{index}",
            attention=EncoderAttentionSpec(
                qkv=("attn.Wqkv",),
                out="attn.out_proj",
                num_heads=self.geometry.heads,
                head_dim=self.head_dim,
                qkv_bias=False,
                out_bias=False,
            ),
            ffn=EncoderFfnSpec(
                gate="mlp.fc12",
                up="mlp.fc11",
                down="mlp.fc2",
                intermediate_size=self.intermediate,
                activation=self.geometry.activation,
                bias=False,
            ),
            norms=("norm1", "norm2"),
            eps=self.geometry.eps,
            pre_norm=False,
        )
