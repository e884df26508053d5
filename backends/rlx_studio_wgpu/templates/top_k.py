"""A team owns a row, and in each round finds the largest value after the last one found."""

from dataclasses import dataclass
from typing import Self

from rlx_studio.ir.kernel import Call, TopKStage
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import DType
from rlx_studio_wgpu.templates.team import Teams
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LARGEST, Code, power_of_two


@dataclass(frozen=True)
class TopK:
    stage: TopKStage
    threads: int
    lanes: int
    name = "top_k"

    @classmethod
    def scheduled(cls, stage: TopKStage, target: Target) -> Self:
        if target.software:
            return cls(stage, threads=32, lanes=1)
        lanes = min(power_of_two(stage.column.extent), target.workgroup_threads, 256)
        return cls(stage, threads=max(lanes, 128), lanes=lanes)

    def write(self, shader: Shader) -> tuple[int, str]:
        """Columns are held as floats, so that the team's maximum also finds the lowest of them."""
        stage, teams = self.stage, Teams(shader, self.lanes, self.stage.row.extent)
        ranked = Call(DType.F32, "rank", (stage.value,))
        value = shader.scalar("value", ranked, [stage.row, stage.column])
        found = [Code("found", DType.I32)]
        store = shader.stores("store", stage.stores, [stage.row, stage.rank], found, vector=False)
        width, lanes = stage.column.extent, self.lanes
        code = f"""{teams.enter(stage.row)}
            var last = {LARGEST};
            var last_column = -1f;
            for (var rank = 0u; rank < {stage.rank.extent}u; rank++) {{
                var best = -{LARGEST};
                var best_column = {width}f;
                for (var column = thread % {lanes}u; column < {width}u; column += {lanes}u) {{
                    let x = {value}(row, column);
                    let remains = x < last || (x == last && f32(column) > last_column);
                    if (remains && (x > best || best_column == {width}f)) {{
                        best = x;
                        best_column = f32(column);
                    }}
                }}
                last = {teams.reduce("max", "best")};
                let candidate = select({width}f, best_column, best == last);
                last_column = -({teams.reduce("max", "-candidate")});
                {teams.store(f"{store}(row, rank, min(i32(last_column), {width - 1}));", 1)}
            }}"""
        return teams.workgroups, code
