"""No anchor: a thread owns four elements."""

from dataclasses import dataclass

from rlx_studio.ir.kernel import MapStage
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LANES, ceil_div, when


@dataclass(frozen=True)
class Map:
    stage: MapStage
    threads: int = 128
    name = "map"

    def write(self, shader: Shader) -> tuple[int, str]:
        store = shader.stores("store", self.stage.stores, [self.stage.element], vector=True)
        vectors = ceil_div(self.stage.element.extent, LANES)
        ragged = vectors % shader.threads > 0
        code = f"""let element = group * {shader.threads}u + thread;
            {when(f"element < {vectors}u", ragged, f"{store}(element);")}"""
        return ceil_div(vectors, shader.threads), code
