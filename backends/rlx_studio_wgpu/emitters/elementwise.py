"""The emitter of map stages, which are purely elementwise. A thread owns four elements."""

from rlx_studio.schedule.flat import MapSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import when


def emit(schedule: MapSchedule, shader: Shader) -> tuple[int, str]:
    stage = schedule.stage
    store = shader.stores("store", stage.stores, [stage.element], vector=True, needed=stage.needed)
    vectors = ceil_div(stage.element.extent, LANES)
    ragged = vectors % shader.threads > 0
    code = f"""let element = workgroup * {shader.threads}u + thread;
        {when(f"element < {vectors}u", ragged, f"{store}(element);")}"""
    return ceil_div(vectors, shader.threads), code
