"""The gemv emitter, for few rows: a thread group streams the weights of a few outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product

from rlx_studio.ir.index import Variable
from rlx_studio.schedule.gemv import GemvSchedule
from rlx_studio.schedule.sizes import LANES, ceil_div
from rlx_studio_wgpu.emitters.matmul import define_epilogue
from rlx_studio_wgpu.emitters.thread_groups import QUAD, ThreadGroups
from rlx_studio_wgpu.wgsl.dots import define_dots
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import strided_loop, when_all


def emit(schedule: GemvSchedule, shader: Shader) -> tuple[int, str]:
    stage = schedule.stage
    band = Variable("band", ceil_div(stage.m.extent, schedule.rows))
    block = Variable("block", ceil_div(stage.n.extent, schedule.columns))
    schedule = replace(schedule, rows=ceil_div(stage.m.extent, band.extent))
    groups = ThreadGroups(shader, schedule.lanes, stage.batch.extent * block.extent * band.extent)
    cells = _cells(schedule)
    apart = QUAD if groups.can_deal and len(cells) > 1 else 1
    adding, totals = _add_up(groups, _dealt(groups, cells) if apart > 1 else cells, apart)
    lines = [
        groups.enter(stage.batch, block, band),
        *_places(stage.m, band, schedule.rows),
        *_places(stage.n, block, schedule.columns),
        *(f"var {name} = 0f;" for name in dict.fromkeys(chain(*cells))),
        _stream(schedule, shader),
        *adding,
        groups.store(_stores(schedule, shader, totals, apart)),
    ]
    return groups.workgroups, "\n".join(lines)


def _cells(schedule: GemvSchedule) -> list[list[str]]:
    """The sums that the epilogue takes for each of a thread group's outputs, row by row."""
    stage = schedule.stage
    return [
        [f"sum{i}_{j}_{r}" for r in range(len(stage.rights))] + [f"squares{i}"] * stage.squares
        for i, j in product(range(schedule.rows), range(schedule.columns))
    ]


def _places(axis: Variable, part: Variable, count: int) -> list[str]:
    """Declares a thread group's rows or columns. Those past the end repeat the last."""
    lines = []
    for offset in range(count):
        place = f"{part.name} * {count}u + {offset}u" if count > 1 else part.name
        if 0 < axis.extent % count <= offset:
            place = f"min({place}, {axis.extent - 1}u)"
        lines.append(f"let {axis.name}{offset} = {place};")
    return lines


def _stream(schedule: GemvSchedule, shader: Shader) -> str:
    """A lane past the row's end repeats its last run and adds nothing. A branch there would
    hold those loads back until the others had come."""
    stage, k, rows = schedule.stage, schedule.stage.k, range(schedule.rows)
    run = math.gcd(schedule.run * LANES, k.extent) // LANES or 1
    runs, rights = ceil_div(k.extent, run * LANES), range(len(stage.rights))
    left, dots = define_dots(shader, stage, run, schedule.rows)
    arguments = ", ".join(f"left{i}" for i in rows)

    def take(turn: str, overshoots: bool = False) -> str:
        lines = [f"let k = min({turn}, {runs - 1}u);" if overshoots else f"let k = {turn};"]
        lines += [f"let left{i} = {left}(batch, m{i}, k);" for i in rows]
        terms = dict[str, str]()
        for j in range(schedule.columns):
            lines.append(f"let products{j} = {dots}(batch, n{j}, k, {arguments});")
            for place, (i, r) in enumerate(product(rows, rights)):
                terms[f"sum{i}_{j}_{r}"] = f"products{j}[{place}]"
        for i in rows if stage.squares else ():
            terms[f"squares{i}"] = " + ".join(
                f"dot(left{i}[{v}], left{i}[{v}])" for v in range(run)
            )
        for name, term in terms.items():
            kept = f"select(0f, {term}, {turn} < {runs}u)" if overshoots else term
            lines.append(f"{name} += {kept};")
        return "\n".join(["{", *lines, "}"])

    whole = runs - runs % schedule.lanes
    tail = [take(f"lane + {whole}u", overshoots=True)] if whole < runs else []
    return "\n".join([strided_loop(whole, schedule.lanes, schedule.unroll, take), *tail])


def _vector(values: Sequence[str]) -> str:
    return f"vec4f({', '.join([*values, *['0f'] * (LANES - len(values))])})"


def _dealt(groups: ThreadGroups, cells: list[list[str]]) -> list[list[str]]:
    """Each four outputs as one, which is a different one in each of four adjacent lanes."""
    fours = (cells[first : first + QUAD] for first in range(0, len(cells), QUAD))
    return [[groups.deal(_vector(sums)) for sums in zip(*four, strict=True)] for four in fours]


def _add_up(
    groups: ThreadGroups, cells: list[list[str]], apart: int
) -> tuple[list[str], list[list[str]]]:
    """The code, and each sum's total over the group. Up to four at a time share the barriers."""
    if groups.lanes == 1:
        return [], cells
    sums, lines, totals = list(dict.fromkeys(chain(*cells))), [], dict[str, str]()
    for first in range(0, len(sums), LANES):
        four, name = sums[first : first + LANES], f"totals{first}"
        if len(four) == 1:
            lines.append(f"let {name} = {groups.reduce('sum', four[0], 'f32', apart)};")
            totals[four[0]] = name
        else:
            lines.append(f"let {name} = {groups.reduce('sum', _vector(four), 'vec4f', apart)};")
            totals |= {share: f"{name}.{x}" for share, x in zip(four, "xyzw", strict=False)}
    return lines, [[totals[share] for share in cell] for cell in cells]


def _stores(schedule: GemvSchedule, shader: Shader, totals: list[list[str]], apart: int) -> str:
    """Each output goes to a lane of its own, so that the epilogues run side by side. An entry of
    `totals` stands for `apart` outputs."""
    stage, lanes, cells = schedule.stage, schedule.lanes, schedule.rows * schedule.columns
    store, lines = define_epilogue(shader, stage), []
    for first in range(0, cells, lanes):
        own, *others = totals[first // apart : (first + lanes) // apart]
        lines += ["{", f"let cell = {'lane + ' * (lanes > 1)}{first}u;"]
        lines.append(f"let m = band * {schedule.rows}u + cell / {schedule.columns}u;")
        lines.append(f"let n = block * {schedule.columns}u + cell % {schedule.columns}u;")
        for r, name in enumerate(own):
            lines.append(f"var total{r} = {name};")
            for place, other in enumerate(others, 1):
                lines.append(f"total{r} = select(total{r}, {other[r]}, lane >= {place * apart}u);")
        guards = {
            f"cell < {cells}u": first + lanes > cells,
            f"m < {stage.m.extent}u": stage.m.extent % schedule.rows > 0,
            f"n < {stage.n.extent}u": stage.n.extent % schedule.columns > 0,
        }
        sums = ", ".join(f"total{r}" for r in range(len(own)))
        lines += [when_all(guards, f"{store}(batch, m, n, {sums});"), "}"]
    return "\n".join(lines)
