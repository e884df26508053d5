"""ResNet, with basic or bottleneck blocks. Each block is a layer."""

from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import grids
from rlx_studio.flow.encoder.parts import dense
from rlx_studio.ir.builder import Value
from rlx_studio.ir.spatial import BatchNorm, Pool
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.image import ImageEncoder, ImageWorkload
from rlx_studio.models.files.config import ACTIVATIONS, Config

_EPS = 1e-5
_REDUCTION = 4
"""How many times narrower a bottleneck is than its block."""


class ResNet(ImageEncoder):
    renames = ((r"^resnet\.", ""),)

    def read(self, config: Config) -> None:
        self.channels = config.size("num_channels", 3)
        self.image_size = fields.pair(config, "image_size", 224)
        self.stem = config.size("embedding_size", 64)
        kinds = {"basic": False, "bottleneck": True}
        self.bottleneck = config.choice("layer_type", kinds, "bottleneck")
        depths = fields.depths(config, "depths", [3, 4, 6, 3])
        least = _REDUCTION if self.bottleneck else 1
        widths = [256, 512, 1024, 2048]
        widths = fields.sizes(config, "hidden_sizes", widths, count=len(depths), least=least)
        self.stages = list(zip(widths, depths, strict=True))
        self.activation = config.choice("hidden_act", ACTIVATIONS, "relu")
        self.first_stage_strides = config.flag("downsample_in_first_stage")
        self.strides_early = config.flag("downsample_in_bottleneck")
        self.labels = fields.labels(config, "ResNet")
        if self.labels:
            self.output = "logits"

    def forward(self, emit: Emit, x: Value, workload: ImageWorkload) -> Value:
        with emit.module.scope("stem"):
            x = _conv_norm(emit, x, "embedder.embedder", "conv", self.stem, side=7, stride=2)
            x = x.map(self.activation, name="act")
            x = x.apply(Pool("max", (3, 3), (2, 2), ((1, 1), (1, 1))), name="pool")
        places = [(s, b) for s, (_, depth) in enumerate(self.stages) for b in range(depth)]
        for index, (stage, block) in enumerate(places):
            stride = 2 if block == 0 and (stage or self.first_stage_strides) else 1
            prefix = f"encoder.stages.{stage}.layers.{block}"
            with emit.module.scope(f"layer{index}"):
                x = self.block(emit, x, prefix, self.stages[stage][0], stride)
        pooled = x.apply(Pool("mean", grids.grid_of(x), (1, 1)), name="pool")
        if self.labels:
            features = pooled.reshape(*x.shape[:2])
            return dense(emit, features, "classifier.1", self.labels, "classifier")
        emit.add_output("pooler_output", pooled)
        return x

    def block(self, emit: Emit, x: Value, prefix: str, width: int, stride: int) -> Value:
        convs = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            first, second = (stride, 1) if self.strides_early else (1, stride)
            inner = width // _REDUCTION
            convs = [(inner, 1, first), (inner, 3, second), (width, 1, 1)]
        y = x
        for index, sizes in enumerate(convs):
            if index:
                y = y.map("relu", name=f"conv{index - 1}_act")  # Whatever `hidden_act` says.
            y = _conv_norm(emit, y, f"{prefix}.layer.{index}", f"conv{index}", *sizes)
        if x.shape[1] != width or stride > 1:
            x = _conv_norm(emit, x, f"{prefix}.shortcut", "shortcut", width, 1, stride)
        return x.map("add", y, name="residual").map(self.activation, name="act")


def _conv_norm(
    emit: Emit, x: Value, key: str, name: str, width: int, side: int, stride: int
) -> Value:
    x = grids.conv(
        emit,
        x,
        f"{key}.convolution",
        width,
        name,
        size=(side, side),
        stride=(stride, stride),
        padding=(side // 2, side // 2),
        bias=False,
    )
    parts = ("weight", "bias", "running_mean", "running_var")
    params = (emit.load_param(f"{key}.normalization.{part}", shape=(width,)) for part in parts)
    return x.apply(BatchNorm(_EPS), *params, name=f"{name}_norm")
