"""Base classes of image encoders, whose input is `pixel_values`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from rlx_studio.errors import StudioError
from rlx_studio.flow.emit import Emit
from rlx_studio.flow.encoder import grids, position_tables
from rlx_studio.flow.encoder.specs import Grid
from rlx_studio.flow.shape import Shape
from rlx_studio.ir.builder import Value
from rlx_studio.ir.types import Array, Dims
from rlx_studio.models.families.encoders import fields
from rlx_studio.models.families.encoders.base import Encoder, captioned, lengths
from rlx_studio.models.files.config import Config
from rlx_studio.models.inputs import require_names
from rlx_studio.models.model import Workload


@dataclass(frozen=True, kw_only=True)
class ImageWorkload(Workload):
    size: Grid

    def __str__(self) -> str:
        return captioned(self.batch, f"{_shown(self.size)} image")


class ImageEncoder(Encoder[ImageWorkload]):
    channels: int
    image_size: Grid
    """That of the default step."""

    def size_fault(self, size: Grid) -> str | None:
        """The sizes that it takes, if this is not one of them."""
        return None

    def inputs(self, workload: ImageWorkload) -> dict[str, Shape]:
        return {"pixel_values": Shape((workload.batch, self.channels, *workload.size))}

    def default_step(self, batch: int, seq: int | None) -> ImageWorkload:
        if seq:
            raise StudioError(f"{self.name} takes images, so it has no seq")
        return self._step(batch, self.image_size)

    def step_for(self, inputs: Mapping[str, Array]) -> tuple[ImageWorkload, Mapping[str, Array]]:
        require_names(inputs, ["pixel_values"])
        axes = ("batch", "channels", "height", "width")
        batch, _, height, width = lengths(inputs, "pixel_values", *axes)
        return self._step(batch, (height, width)), inputs

    def _step(self, batch: int, size: Grid) -> ImageWorkload:
        if fault := self.size_fault(size):
            raise StudioError(f"{self.name} takes images {fault}, not {_shown(size)}")
        return ImageWorkload("prefill", batch, seq=1, size=size)


class PatchEncoder(ImageEncoder):
    """A transformer whose tokens are an image's patches."""

    resizes: ClassVar[bool] = True
    """Whether it takes images of other sizes than its config's."""
    geometry: fields.Geometry

    def read_patches(self, config: Config, *, image: int, patch: int) -> None:
        self.channels = config.size("num_channels", 3)
        self.image_size = fields.pair(config, "image_size", image)
        self.patch = fields.pair(config, "patch_size", patch)
        self.grid = self.patches_in(config, "image_size", image)

    def patches_in(self, config: Config, key: str, default: int) -> Grid:
        height, width = fields.pair(config, key, default)
        if height < self.patch[0] or width < self.patch[1]:
            raise config.refusal(key, f"a patch is {_shown(self.patch)}")
        return height // self.patch[0], width // self.patch[1]

    def size_fault(self, size: Grid) -> str | None:
        if not self.resizes:
            return None if size == self.image_size else f"of {_shown(self.image_size)}"
        fits = size[0] >= self.patch[0] and size[1] >= self.patch[1]
        return None if fits else f"of {_shown(self.patch)} or more"

    def patches(self, emit: Emit, image: Value, key: str, bias: bool = True) -> tuple[Value, Grid]:
        hidden, patch = self.geometry.hidden, self.patch
        x = grids.conv(emit, image, key, hidden, "patch_embed", size=patch, stride=patch, bias=bias)
        return grids.as_tokens(x), grids.grid_of(x)

    def add_positions(self, emit: Emit, x: Value, key: str, stored: Dims, grid: Grid) -> Value:
        """Add a learned table, resized if the image's grid is not the config's."""
        if grid == self.grid:
            table = emit.load_param(key, shape=stored).reshape(*x.shape[1:])
        else:
            weight, leading = emit.weights.weight(key, stored), x.shape[1] - grid[0] * grid[1]
            arguments = (weight, self.grid, grid, leading)
            table = position_tables.computed(
                emit, key, x.shape[1:], position_tables.resized, *arguments
            )
        return x.map("add", table, name="positions")


def _shown(size: Grid) -> str:
    return f"{size[0]}×{size[1]}"
