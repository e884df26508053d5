"""The FLUX.2 transformer: one denoising step, over a prompt's tokens and an image's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import position_tables
from rlx_studio.flow.encoder.parts import dense, split
from rlx_studio.flow.encoder.specs import Tokens
from rlx_studio.flow.shape import Shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import LayerNorm
from rlx_studio.ir.types import Array
from rlx_studio.limits import LAYERS
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.base import Encoder, captioned, lengths
from rlx_studio.models.families.encoders.flux2_blocks import Blocks, modulations
from rlx_studio.models.files.config import Config
from rlx_studio.models.inputs import require_names
from rlx_studio.models.model import Workload

_IMAGE_TOKENS, _TEXT_TOKENS = 1024, 512
"""The default step: an image of 512×512 pixels, and a prompt as the pipeline pads it."""

_TIME_SCALE = 1000
_TIME_PERIOD = 10000


@dataclass(frozen=True, kw_only=True)
class DenoisingWorkload(Workload):
    """`seq` counts the image's tokens."""

    text: int
    guided: bool

    def __str__(self) -> str:
        return captioned(self.batch, f"{self.seq} image and {self.text} text tokens")


class Flux2(Encoder[DenoisingWorkload]):
    weights_file = "diffusion_pytorch_model.safetensors"
    preset_name = "flux2"
    output = "sample"

    def read(self, config: Config) -> None:
        self.axes = fields.sizes(config, "axes_dims_rope", [32] * 4)
        head_dim = config.size("attention_head_dim", 128)
        if sum(self.axes) != head_dim or any(width % 2 for width in self.axes):
            raise config.refusal("axes_dims_rope", f"they must be even, and add up to {head_dim}")
        self.hidden = head_dim * config.size("num_attention_heads", 48)
        inner = int(self.hidden * config.number("mlp_ratio", 3))
        self.blocks = Blocks(head_dim, inner, config.number("eps", 1e-6))
        self.double_layers = config.size("num_layers", 8, most=LAYERS.most)
        self.single_layers = config.size("num_single_layers", 48, most=LAYERS.most)
        self.channels = config.size("in_channels", 128)
        patch = config.size("patch_size", 1)
        self.out_width = patch * patch * config.size("out_channels", self.channels)
        self.text_width = config.size("joint_attention_dim", 15360)
        self.waves = fields.divisible(
            config, "timestep_guidance_channels", 256, 2, "it must be even"
        )
        self.theta = config.number("rope_theta", 2000)
        self.guided = config.flag("guidance_embeds", True)

    def inputs(self, workload: DenoisingWorkload) -> dict[str, Shape]:
        batch = workload.batch
        return {
            "hidden_states": Shape((batch, workload.seq, self.channels)),
            "encoder_hidden_states": Shape((batch, workload.text, self.text_width)),
            "timestep": Shape([batch]),
            **({"guidance": Shape([batch])} if workload.guided else {}),
            "img_ids": Shape((workload.seq, len(self.axes))),
            "txt_ids": Shape((workload.text, len(self.axes))),
        }

    def default_step(self, batch: int, seq: int | None) -> DenoisingWorkload:
        seq = seq or _IMAGE_TOKENS
        return DenoisingWorkload("prefill", batch, seq, text=_TEXT_TOKENS, guided=self.guided)

    def step_for(
        self, inputs: Mapping[str, Array]
    ) -> tuple[DenoisingWorkload, Mapping[str, Array]]:
        required = ["hidden_states", "encoder_hidden_states", "timestep", "img_ids", "txt_ids"]
        require_names(inputs, required, ["guidance"] if self.guided else [])
        batch, seq, _ = lengths(inputs, "hidden_states", "batch", "tokens", "channels")
        _, text, _ = lengths(inputs, "encoder_hidden_states", "batch", "tokens", "width")
        arrays = dict(inputs)
        for name in ("img_ids", "txt_ids"):
            if np.ndim(ids := arrays[name]) == 3 and len(ids):  # As `diffusers`: the first row's.
                arrays[name] = ids[0]
        step = DenoisingWorkload("prefill", batch, seq, text=text, guided="guidance" in inputs)
        return step, arrays

    def forward(self, emit: Emit, x: Value, workload: DenoisingWorkload) -> Value:
        def project(x: Value, key: str, width: int) -> Value:
            return dense(emit, x, key, width, key.partition(".")[0], bias=False)

        with emit.module.scope("condition"):
            condition = self.wave_embedding(emit, "timestep")
            if workload.guided:
                condition = condition + self.wave_embedding(emit, "guidance")
            condition = condition.map("silu", name="act")
            text_mods, image_mods, (joint_mod,) = (
                modulations(project(condition, f"{key}.linear", 3 * count * self.hidden), count)
                for key, count in (
                    ("double_stream_modulation_txt", 2),
                    ("double_stream_modulation_img", 2),
                    ("single_stream_modulation", 1),
                )
            )
        with emit.module.scope("rope"):
            tokens = self.rope(emit)
        text = project(emit.flow_input("encoder_hidden_states"), "context_embedder", self.hidden)
        image = project(x, "x_embedder", self.hidden)

        for index in range(self.double_layers):
            with emit.module.scope(f"layer{index}"):
                streams = ((text, text_mods), (image, image_mods))
                text, image = self.blocks.double(emit, index, streams, tokens)
        x = emit.module.concat([text, image], axis=1, name="join")
        for index in range(self.single_layers):
            with emit.module.scope(f"layer{self.double_layers + index}"):
                x = self.blocks.single(emit, index, x, joint_mod, tokens)

        x = x.narrow(1, workload.text, workload.seq, name="image")
        modulation = project(condition, "norm_out.linear", 2 * self.hidden)
        scale, shift = split(modulation, "scale", "shift")
        x = x.apply(LayerNorm(self.blocks.eps), scale + 1, shift, name="final_norm")
        return project(x, "proj_out", self.out_width)

    def wave_embedding(self, emit: Emit, name: str) -> Value:
        """`[batch, 1, hidden]`, from the cosines and sines of one number for each image."""
        half, key = self.waves // 2, f"time_guidance_embed.{name}_embedder"
        # Angles reach thousands of radians, so the rates are rounded as they were in training.
        exponents = np.float32(-math.log(_TIME_PERIOD)) * np.arange(half, dtype=np.float32) / half
        with emit.module.scope(name):
            rates = emit.synth_param("time.rates", np.exp(exponents.astype(np.float64)))
            angles = emit.flow_input(name).reshape(-1, 1, 1) * _TIME_SCALE * rates
            x = emit.module.concat([angles.map("cos"), angles.map("sin")], axis=-1, name="waves")
            x = dense(emit, x, f"{key}.linear_1", self.hidden, "in", bias=False, activation="silu")
            return dense(emit, x, f"{key}.linear_2", self.hidden, "out", bias=False)

    def rope(self, emit: Emit) -> Tokens:
        """Each of a token's coordinates turns its own share of a head."""
        ids = emit.module.concat([emit.flow_input("txt_ids"), emit.flow_input("img_ids")], axis=0)
        shares = [
            ids.narrow(1, axis, 1)
            * emit.synth_param(f"rope.rates{axis}", position_tables.frequencies(width, self.theta))
            for axis, width in enumerate(self.axes)
        ]
        angles = emit.module.concat(shares, axis=1, name="angles")
        return Tokens(rope=(angles.map("cos"), angles.map("sin")), interleaved=True)
