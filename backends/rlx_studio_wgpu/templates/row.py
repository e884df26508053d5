"""A team owns a row: it makes each reduction in turn, then stores."""

from dataclasses import dataclass
from typing import Self

from rlx_studio.ir.kernel import Call, RowStage
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import DType
from rlx_studio_wgpu.templates.team import COMBINE, Combine, Teams
from rlx_studio_wgpu.wgsl.functions import call
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import (
    LANES,
    LARGEST,
    LOWEST_INTEGER,
    ROLLED,
    Code,
    ceil_div,
    power_of_two,
    sweep,
    type_name,
)

_IDENTITIES = {
    DType.F32: {"sum": "0f", "max": f"-{LARGEST}"},
    DType.I32: {"sum": "0i", "max": LOWEST_INTEGER},
}


@dataclass(frozen=True)
class Row:
    stage: RowStage
    threads: int
    lanes: int
    unroll: int
    name = "row"

    @classmethod
    def scheduled(cls, stage: RowStage, target: Target) -> Self:
        if target.software:
            return cls(stage, threads=32, lanes=1, unroll=ROLLED)
        lanes = min(
            power_of_two(ceil_div(stage.column.extent, LANES)), target.workgroup_threads, 256
        )
        return cls(stage, threads=max(lanes, 128), lanes=lanes, unroll=4)

    def write(self, shader: Shader) -> tuple[int, str]:
        stage = self.stage
        teams = Teams(shader, self.lanes, stage.row.extent)
        results: list[Code] = []
        lines = [teams.enter(stage.row)]
        for number, reduction in enumerate(stage.reductions):
            lines.append(self._reduction(teams, number, results))
            results.append(Code(f"result{number}", reduction.term.dtype))
        if stage.stores:
            variables = [stage.row, stage.column]
            store = shader.stores("store", stage.stores, variables, results, vector=True)
            lines.append(teams.store(self._sweep(f"{store}(row, {{}}{_passed(results)});")))
        if stage.row_stores:
            store = shader.stores("store_row", stage.row_stores, [stage.row], results, vector=False)
            lines.append(teams.store(f"{store}(row{_passed(results)});", first_lanes=1))
        return teams.workgroups, "\n".join(lines)

    def _reduction(self, teams: Teams, number: int, earlier: list[Code]) -> str:
        stage, (kind, expression) = self.stage, self.stage.reductions[number]
        combine: Combine = "max" if kind == "max" else "sum"
        dtype, join = expression.dtype, COMBINE[combine].format
        identity = _IDENTITIES[dtype][combine]
        is_ranked = kind == "max" and dtype is DType.F32
        variables = [stage.row, stage.column]
        if is_ranked:  # WGSL's own maximum may drop a NaN.
            expression = Call(DType.F32, "rank", (expression,))
        term = teams.shader.vector(f"term{number}", expression, variables, earlier, identity)
        part = f"part{number}"
        own = join(join(f"{part}.x", f"{part}.y"), join(f"{part}.z", f"{part}.w"))
        total = teams.reduce(combine, own, dtype)
        if is_ranked:
            total = call("with_rank", [Code(total)], teams.shader.functions)
        if kind == "mean":
            total = f"({total}) / {stage.column.extent}f"
        return f"""var {part} = {type_name(dtype, True)}({identity});
            {self._sweep(f"{part} = {join(part, f'{term}(row, {{}}{_passed(earlier)})')};")}
            let result{number} = {total};"""

    def _sweep(self, statement: str) -> str:
        vectors = ceil_div(self.stage.column.extent, LANES)
        return sweep(vectors, self.lanes, self.unroll, statement.format)


def _passed(results: list[Code]) -> str:
    return "".join(f", {result.text}" for result in results)
