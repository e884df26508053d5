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
        stage = self.stage
        store = shader.stores(
            "store", stage.stores, [stage.element], vector=True, needed=stage.needed
        )
        vectors = ceil_div(stage.element.extent, LANES)
        ragged = vectors % shader.threads > 0
        code = f"""let element = group * {shader.threads}u + thread;
            {when(f"element < {vectors}u", ragged, f"{store}(element);")}"""
        return ceil_div(vectors, shader.threads), code
