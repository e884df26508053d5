"""A matmul of very few rows, bound by memory: a team streams the weights of a few outputs."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import MatMulStage
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates.matmul import define_store
from rlx_studio_wgpu.templates.team import Teams
from rlx_studio_wgpu.wgsl.shader import Shader
from rlx_studio_wgpu.wgsl.text import LANES, ROLLED, ceil_div, power_of_two, sweep, when

FEW_OUTPUTS = 1 << 11
"""Below this, a GPU needs a team for every output."""
MANY_OUTPUTS = 1 << 14
"""From this on, other teams hide the wait for memory, and a team should be small."""


@dataclass(frozen=True)
class Gemv:
    stage: MatMulStage
    threads: int
    lanes: int
    unroll: int
    columns: int = 1
    """The outputs that a team owns. They share each load of the activation."""
    run: int = 1
    """Adjacent vectors that a lane takes at a time. In a block format they share a scale."""
    name = "gemv"

    @classmethod
    def scheduled(cls, stage: MatMulStage, target: Target, in_blocks: bool) -> Self:
        """Plain weights wait on memory, so each lane gets few loads. Blocks wait on arithmetic,
        so each lane gets more to share its decoding over."""
        if target.software:
            return cls(stage, threads=64, lanes=1, unroll=ROLLED)
        threads, run = min(128, target.workgroup_threads), 4 if in_blocks else 1
        runs = ceil_div(stage.k.extent, LANES * run)
        lanes = min(max(min(32, power_of_two(runs)), power_of_two(ceil_div(runs, 3))), threads)
        if not in_blocks:
            return cls(stage, threads, lanes, unroll=8)
        outputs = stage.batch.extent * stage.n.extent * len(stage.rights)
        columns = max(1, 4 // len(stage.rights)) if outputs >= FEW_OUTPUTS else 1
        if outputs >= MANY_OUTPUTS:
            return cls(stage, threads, min(lanes, 32), unroll=1, columns=columns, run=run)
        return cls(stage, threads, min(lanes, 64), unroll=4, columns=columns, run=run)

    def write(self, shader: Shader) -> tuple[int, str]:
        stage, store = self.stage, define_store(shader, self.stage)
        block = Variable("block", ceil_div(stage.n.extent, self.columns))
        teams = Teams(shader, self.lanes, stage.batch.extent * block.extent * stage.m.extent)
        columns, rights = range(self.columns), range(len(stage.rights))
        sums = [f"{r}_{j}" for j, r in product(columns, rights)] + ["_squares"] * stage.squares
        lines = [
            teams.enter(stage.batch, block, stage.m),
            *(f"let n{j} = {self._column(j)};" for j in columns),
            *(f"var sum{x} = 0f;" for x in sums),
            self._stream(shader),
            *(f"let total{x} = {teams.reduce('sum', f'sum{x}')};" for x in sums),
        ]
        stores = []
        for j in columns:
            totals = [f"total{r}_{j}" for r in rights] + ["total_squares"] * stage.squares
            call = f"{store}(batch, m, n{j}, {', '.join(totals)});"
            stores.append(when(f"block < {block.extent - 1}u", self._overhangs(j), call))
        return teams.workgroups, "\n".join([*lines, teams.store("\n".join(stores), first_lanes=1)])

    def _overhangs(self, column: int) -> bool:
        """Whether the last block lacks this column."""
        return 0 < self.stage.n.extent % self.columns <= column

    def _column(self, column: int) -> str:
        n = f"block * {self.columns}u + {column}u" if self.columns > 1 else "block"
        return f"min({n}, {self.stage.n.extent - 1}u)" if self._overhangs(column) else n

    def _stream(self, shader: Shader) -> str:
        """A lane past the row's end repeats its last run and adds nothing. A branch there would
        hold those loads back until the others had come."""
        stage, k = self.stage, self.stage.k
        run = math.gcd(self.run * LANES, k.extent) // LANES or 1
        runs = ceil_div(k.extent, run * LANES)
        left = shader.run("left", stage.left, [stage.batch, stage.m, k], run)
        dots = shader.dots("dots", stage.rights, [stage.batch, stage.n, k], run)

        def take(turn: str, overshoots: bool = False) -> str:
            lines = [f"let k = min({turn}, {runs - 1}u);" if overshoots else f"let k = {turn};"]
            lines.append(f"let x = {left}(batch, m, k);")
            terms = dict[str, str]()
            for j in range(self.columns):
                lines.append(f"let products{j} = {dots}(batch, n{j}, k, x);")
                terms |= {f"{r}_{j}": f"products{j}[{r}]" for r in range(len(stage.rights))}
            if stage.squares:
                terms["_squares"] = " + ".join(f"dot(x[{i}], x[{i}])" for i in range(run))
            for name, term in terms.items():
                kept = f"select(0f, {term}, {turn} < {runs}u)" if overshoots else term
                lines.append(f"sum{name} += {kept};")
            return "\n".join(["{", *lines, "}"])

        whole = runs - runs % self.lanes
        tail = [take(f"lane + {whole}u", overshoots=True)] * (whole < runs)
        return "\n".join([sweep(whole, self.lanes, self.unroll, take), *tail])
