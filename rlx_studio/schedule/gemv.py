"""The schedule of a matmul of few rows: how many threads stream each output's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rlx_studio.ir.kernel import Binding, MatMulStage, loads
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Format
from rlx_studio.schedule.sizes import LANES, ROLLED, ceil_div, power_of_two

MOST_ROWS = 32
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
        along_k = all((stage.k, 1) in x.address.terms for x in loads(*stage.rights))
        shaped = stage.m.extent <= MOST_ROWS and stage.k.extent >= SHORTEST_K
        return along_k and shaped and target.subgroups and not target.software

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
        runs = ceil_div(stage.k.extent, LANES * run)
        if rows == 1 and not in_blocks:
            lanes = max(min(FEWEST_LANES, power_of_two(runs)), power_of_two(ceil_div(runs, 3)))
            return cls(stage, threads, min(lanes, threads), unroll=8)
        matrices = stage.batch.extent * ceil_div(stage.m.extent, rows) * len(stage.rights)
        outputs = matrices * stage.n.extent
        many = outputs * FEWEST_LANES >= 4 * target.resident_threads
        columns = max(1, (4 if many or rows > 2 else 2) // len(stage.rights))
        filling = ceil_div(target.resident_threads * columns * len(stage.rights), outputs)
        lanes = min(max(FEWEST_LANES, power_of_two(filling)), power_of_two(runs), threads)
        unroll = 1 if rows > 4 or (many and in_blocks) else 4
        return cls(stage, threads, lanes, unroll, columns, run, power_of_two(rows))
