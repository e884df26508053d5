"""The schedule of a matmul of few rows: how many threads stream each output's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rlx_studio.ir.kernel import Binding, MatMulStage, loads
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Format
from rlx_studio.schedule.gemm import lies_along_k
from rlx_studio.schedule.sizes import LANES, ROLLED, ceil_div, power_of_two

MOST_ROWS = 64
SHORTEST_K = 512
"""With more rows, or shorter ones, a gemm's tiles are faster."""
GROUP_ROWS = 8
FEWEST_LANES = 32


@dataclass(frozen=True)
class GemvSchedule:
    stage: MatMulStage
    threads: int
    lanes: int
    unroll: int
    columns: int = 1
    """The outputs of a row that a thread group owns. They share each load of the activation."""
    run: int = 1
    """Adjacent vectors that a lane takes at a time. In a block format they share a scale."""
    rows: int = 1
    """The rows that a thread group owns. They share each load of a weight, and its decoding."""
    name = "gemv"

    @staticmethod
    def outruns_gemm(stage: MatMulStage, target: Target) -> bool:
        """Its lanes lie along k, so the weights must too. Each sum costs a reduction, which is
        cheap only within a subgroup."""
        shaped = stage.m.extent <= MOST_ROWS and stage.k.extent >= SHORTEST_K
        return lies_along_k(stage) and shaped and target.subgroups and not target.software

    @classmethod
    def default(cls, stage: MatMulStage, target: Target, bindings: Sequence[Binding]) -> Self:
        """One row of plain weights waits on memory alone, so each lane gets few loads. Blocks and
        further rows add arithmetic, which the outputs of a thread group share. Each group then
        has the fewest lanes that fill the GPU."""
        if target.software:
            return cls(stage, threads=64, lanes=1, unroll=ROLLED)
        in_blocks = any(
            bindings[x.binding].type.format.block.values > 1 for x in loads(*stage.rights)
        )
        in_int8 = all(bindings[x.binding].type.format is Format.I32 for x in loads(stage.left))
        threads, rows = min(128, target.workgroup_threads), min(stage.m.extent, GROUP_ROWS)
        run = 1 if not in_blocks else 8 if in_int8 else 4 if rows <= 4 else 2
        runs, rights = ceil_div(stage.k.extent, LANES * run), len(stage.rights)
        if rows == 1 and not in_blocks:
            lanes = max(min(FEWEST_LANES, power_of_two(runs)), power_of_two(ceil_div(runs, 3)))
            return cls(stage, threads, min(lanes, threads), unroll=8)
        # The rows of weights in all, and the threads that fill the GPU.
        lines = stage.batch.extent * ceil_div(stage.m.extent, rows) * stage.n.extent * rights
        wanted, most_lanes = target.resident_threads, min(runs, target.workgroup_threads)
        if rows > 2:  # A lane's many sums take registers, and are costly to add up.
            wanted //= 2
            most_lanes = min(most_lanes, threads, max(FEWEST_LANES, stage.k.extent // 16))
            group_lines = 8 if lines * (32 if in_blocks else 8) >= wanted else 4
            unroll = 1 if group_lines == 8 or in_blocks else 2
        elif in_blocks:
            group_lines, unroll = 4 if lines * most_lanes >= wanted // 2 else 2, 2
        else:
            group_lines, unroll = 4 if lines * 8 >= wanted else 2, 4
        columns = max(1, group_lines // rights)
        filling = max(FEWEST_LANES, ceil_div(wanted * columns * rights, lines))
        lanes = power_of_two(min(filling, most_lanes))
        return cls(stage, max(threads, lanes), lanes, unroll, columns, run, power_of_two(rows))
