"""The gemv emitter, for very few rows: a thread group streams the weights of a few outputs."""

import math
from itertools import product

from rlx_studio.ir.index import Variable
from rlx_studio.schedule.gemv import GemvSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.emitters.matmul import define_epilogue
from rlx_studio_wgpu.emitters.thread_groups import ThreadGroups
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import strided_loop, when


def emit(schedule: GemvSchedule, shader: Shader) -> tuple[int, str]:
    stage, store = schedule.stage, define_epilogue(shader, schedule.stage)
    block = Variable("block", ceil_div(stage.n.extent, schedule.columns))
    groups = ThreadGroups(
        shader, schedule.lanes, stage.batch.extent * block.extent * stage.m.extent
    )
    columns, rights = range(schedule.columns), range(len(stage.rights))
    sums = [f"{r}_{j}" for j, r in product(columns, rights)]
    if stage.squares:
        sums.append("_squares")
    lines = [
        groups.enter(stage.batch, block, stage.m),
        *(f"let n{j} = {_column(schedule, j)};" for j in columns),
        *(f"var sum{x} = 0f;" for x in sums),
        _stream(schedule, shader),
        *(f"let total{x} = {groups.reduce('sum', f'sum{x}')};" for x in sums),
    ]
    stores = []
    for j in columns:
        totals = [f"total{r}_{j}" for r in rights]
        if stage.squares:
            totals.append("total_squares")
        call = f"{store}(batch, m, n{j}, {', '.join(totals)});"
        stores.append(when(f"block < {block.extent - 1}u", _overhangs(schedule, j), call))
    return groups.workgroups, "\n".join([*lines, groups.store("\n".join(stores), first_lanes=1)])


def _overhangs(schedule: GemvSchedule, column: int) -> bool:
    """Whether the last block lacks this column."""
    return 0 < schedule.stage.n.extent % schedule.columns <= column


def _column(schedule: GemvSchedule, column: int) -> str:
    n = f"block * {schedule.columns}u + {column}u" if schedule.columns > 1 else "block"
    return f"min({n}, {schedule.stage.n.extent - 1}u)" if _overhangs(schedule, column) else n


def _stream(schedule: GemvSchedule, shader: Shader) -> str:
    """A lane past the row's end repeats its last run and adds nothing. A branch there would
    hold those loads back until the others had come."""
    stage, k = schedule.stage, schedule.stage.k
    run = math.gcd(schedule.run * LANES, k.extent) // LANES or 1
    runs = ceil_div(k.extent, run * LANES)
    left = shader.run("left_prologue", stage.left, [stage.batch, stage.m, k], run)
    dots = shader.dots("dots", stage.rights, [stage.batch, stage.n, k], run)

    def take(turn: str, overshoots: bool = False) -> str:
        lines = [f"let k = min({turn}, {runs - 1}u);" if overshoots else f"let k = {turn};"]
        lines.append(f"let x = {left}(batch, m, k);")
        terms = dict[str, str]()
        for j in range(schedule.columns):
            lines.append(f"let products{j} = {dots}(batch, n{j}, k, x);")
            terms |= {f"{r}_{j}": f"products{j}[{r}]" for r in range(len(stage.rights))}
        if stage.squares:
            terms["_squares"] = " + ".join(f"dot(x[{i}], x[{i}])" for i in range(run))
        for name, term in terms.items():
            kept = f"select(0f, {term}, {turn} < {runs}u)" if overshoots else term
            lines.append(f"sum{name} += {kept};")
        return "\n".join(["{", *lines, "}"])

    whole = runs - runs % schedule.lanes
    tail = [take(f"lane + {whole}u", overshoots=True)] if whole < runs else []
    return "\n".join([strided_loop(whole, schedule.lanes, schedule.unroll, take), *tail])
