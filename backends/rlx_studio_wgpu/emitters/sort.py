"""The emitter of the experts' counting sort. A thread owns an expert, so it needs no atomics."""

from rlx_studio.ir.types import DType
from rlx_studio.schedule.flat import SortSchedule
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import Code


def emit(schedule: SortSchedule, shader: Shader) -> tuple[int, str]:
    stage, threads = schedule.stage, shader.threads
    pairs, experts, tile = stage.pair.extent, stage.experts, stage.tile
    tiles = (stage.element.extent - pairs) // (tile + 1)
    chosen = shader.scalar("chosen", stage.expert, [stage.pair])
    is_own = f"clamp({chosen}(pair), 0, {experts - 1}) == i32(expert)"
    entry = [Code("entry", DType.I32)]
    store = shader.stores("store", stage.stores, [stage.element], entry, vector=False)
    shader.shared("tile_counts", "u32", experts)
    own_experts = f"for (var expert = thread; expert < {experts}u; expert += {threads}u)"
    all_pairs = f"for (var pair = 0u; pair < {pairs}u; pair++)"
    code = f"""for (var row = thread; row < {tiles * (tile + 1)}u; row += {threads}u) {{
            {store}(row, select(0, -1, row < {tiles * tile}u));
        }}
        {own_experts} {{
            var count = 0u;
            {all_pairs} {{
                count += u32({is_own});
            }}
            tile_counts[expert] = (count + {tile - 1}u) / {tile}u;
        }}
        storageBarrier();
        workgroupBarrier();
        {own_experts} {{
            var row = 0u;
            for (var earlier = 0u; earlier < expert; earlier++) {{
                row += tile_counts[earlier] * {tile}u;
            }}
            {all_pairs} {{
                if ({is_own}) {{
                    {store}(row, i32(pair));
                    {store}({tiles * tile}u + row / {tile}u, i32(expert));
                    {store}({tiles * (tile + 1)}u + pair, i32(row));
                    row++;
                }}
            }}
        }}"""
    return 1, code
