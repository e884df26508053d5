"""The top-k emitter: each round, a thread group finds its row's next largest value."""

from rlx_studio.ir.kernel import Call
from rlx_studio.ir.types import DType
from rlx_studio.schedule.rows import TopKSchedule
from rlx_studio_wgpu.emitters.thread_groups import ThreadGroups
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LARGEST, LARGEST_INTEGER, LOWEST_INTEGER, Code


def emit(schedule: TopKSchedule, shader: Shader) -> tuple[int, str]:
    stage, groups = schedule.stage, ThreadGroups(shader, schedule.lanes, schedule.stage.row.extent)
    ranked, dtype = stage.value, stage.value.dtype
    lowest, largest = LOWEST_INTEGER, LARGEST_INTEGER
    if dtype is DType.F32:
        ranked, lowest, largest = Call(dtype, "rank", (ranked,)), f"-{LARGEST}", LARGEST
    value = shader.scalar("value", ranked, [stage.row, stage.column])
    found = [Code("found", DType.I32)]
    store = shader.stores("epilogue", stage.stores, [stage.row, stage.rank], found, vector=False)
    width, lanes = stage.column.extent, schedule.lanes
    code = f"""{groups.enter(stage.row)}
        var last = {largest};
        var last_column = -1i;
        for (var rank = 0u; rank < {stage.rank.extent}u; rank++) {{
            var best = {lowest};
            var best_column = {width}i;
            for (var column = thread % {lanes}u; column < {width}u; column += {lanes}u) {{
                let x = {value}(row, column);
                let remains = x < last || (x == last && i32(column) > last_column);
                if (remains && (x > best || best_column == {width}i)) {{
                    best = x;
                    best_column = i32(column);
                }}
            }}
            last = {groups.reduce("max", "best", dtype)};
            let candidate = select({width}i, best_column, best == last);
            last_column = -({groups.reduce("max", "-candidate", DType.I32)});
            {groups.store(f"{store}(row, rank, min(last_column, {width - 1}));", 1)}
        }}"""
    return groups.workgroups, code
