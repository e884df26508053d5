"""A matmul of very few rows, bound by memory: a team owns one output and streams its weights."""

from dataclasses import dataclass
from typing import Self

from rlx_studio.ir.kernel import MatMulStage
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates.matmul import define_operands
from rlx_studio_wgpu.templates.team import Teams
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LANES, ROLLED, ceil_div, power_of_two, sweep

THREADS_TO_FILL_A_GPU = 1 << 16


@dataclass(frozen=True)
class Gemv:
    stage: MatMulStage
    threads: int
    lanes: int
    unroll: int
    name = "gemv"

    @classmethod
    def scheduled(cls, stage: MatMulStage, target: Target) -> Self:
        if target.software:
            return cls(stage, threads=64, lanes=1, unroll=ROLLED)
        vectors = ceil_div(stage.k.extent, LANES)
        outputs = stage.batch.extent * stage.m.extent * stage.n.extent
        lanes, threads = min(32, power_of_two(vectors)), min(128, target.workgroup_threads)
        while lanes < threads and outputs * lanes < THREADS_TO_FILL_A_GPU and vectors > 6 * lanes:
            lanes *= 2
        return cls(stage, threads, lanes, unroll=8)

    def write(self, shader: Shader) -> tuple[int, str]:
        stage = self.stage
        left, rights, store = define_operands(shader, stage)
        teams = Teams(shader, self.lanes, stage.batch.extent * stage.n.extent * stage.m.extent)
        factors = [f"{right}(batch, n, {{0}})" for right in rights]
        factors += [f"{left}(batch, m, {{0}})"] * stage.squares
        numbers = range(len(factors))

        def accumulate(k: str) -> str:
            return "\n".join(
                f"sum{i} += {left}(batch, m, {k}) * {factors[i].format(k)};" for i in numbers
            )

        products = ", ".join(f"product{i}" for i in numbers)
        lines = [
            teams.enter(stage.batch, stage.n, stage.m),
            *(f"var sum{i} = vec4f();" for i in numbers),
            sweep(ceil_div(stage.k.extent, LANES), self.lanes, self.unroll, accumulate),
            *(
                f"let product{i} = {teams.reduce('sum', f'dot(sum{i}, vec4f(1))')};"
                for i in numbers
            ),
            teams.store(f"{store}(batch, m, n, {products});", first_lanes=1),
        ]
        return teams.workgroups, "\n".join(lines)
