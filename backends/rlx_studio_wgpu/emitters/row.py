"""The emitter of row reductions: a thread group makes each in turn, then runs the epilogue."""

from rlx_studio.ir.kernel import Call
from rlx_studio.ir.types import DType
from rlx_studio.schedule.rows import RowSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.emitters.thread_groups import COMBINE, Combine, ThreadGroups
from rlx_studio_wgpu.wgsl.functions import call
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LARGEST, LOWEST_INTEGER, Code, strided_loop, type_name

_IDENTITIES = {
    DType.F32: {"sum": "0f", "max": f"-{LARGEST}"},
    DType.I32: {"sum": "0i", "max": LOWEST_INTEGER},
}


def emit(schedule: RowSchedule, shader: Shader) -> tuple[int, str]:
    stage = schedule.stage
    groups = ThreadGroups(shader, schedule.lanes, stage.row.extent)
    results: list[Code] = []
    lines = [groups.enter(stage.row)]
    for number, reduction in enumerate(stage.reductions):
        lines.append(_reduction(schedule, groups, number, results))
        results.append(Code(f"result{number}", reduction.term.dtype))
    if stage.stores:
        variables = [stage.row, stage.column]
        store = shader.stores("epilogue", stage.stores, variables, results, vector=True)
        lines.append(groups.store(_over_row(schedule, f"{store}(row, {{}}{_passed(results)});")))
    if stage.row_stores:
        store = shader.stores("row_epilogue", stage.row_stores, [stage.row], results, vector=False)
        lines.append(groups.store(f"{store}(row{_passed(results)});", first_lanes=1))
    return groups.workgroups, "\n".join(lines)


def _reduction(
    schedule: RowSchedule, groups: ThreadGroups, number: int, earlier: list[Code]
) -> str:
    stage, (kind, expression) = schedule.stage, schedule.stage.reductions[number]
    combine: Combine = "max" if kind == "max" else "sum"
    dtype, join = expression.dtype, COMBINE[combine].format
    identity = _IDENTITIES[dtype][combine]
    is_ranked = kind == "max" and dtype is DType.F32
    variables = [stage.row, stage.column]
    if is_ranked:  # WGSL's own maximum may drop a NaN.
        expression = Call(DType.F32, "rank", (expression,))
    term = groups.shader.vector(f"term{number}", expression, variables, earlier, identity)
    part = f"part{number}"
    own = join(join(f"{part}.x", f"{part}.y"), join(f"{part}.z", f"{part}.w"))
    total = groups.reduce(combine, own, dtype)
    if is_ranked:
        total = call("with_rank", [Code(total)], groups.shader.functions)
    if kind == "mean":
        total = f"({total}) / {stage.column.extent}f"
    return f"""var {part} = {type_name(dtype, True)}({identity});
        {_over_row(schedule, f"{part} = {join(part, f'{term}(row, {{}}{_passed(earlier)})')};")}
        let result{number} = {total};"""


def _over_row(schedule: RowSchedule, statement: str) -> str:
    vectors = ceil_div(schedule.stage.column.extent, LANES)
    return strided_loop(vectors, schedule.lanes, schedule.unroll, statement.format)


def _passed(results: list[Code]) -> str:
    return "".join(f", {result.text}" for result in results)
