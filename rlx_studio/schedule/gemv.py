"""The schedule of a matmul of very few rows: how many threads stream each output's weights."""

from dataclasses import dataclass
from typing import Self

from rlx_studio.ir.kernel import MatMulStage
from rlx_studio.ir.target import Target
from rlx_studio.schedule.sizes import LANES, ROLLED, ceil_div, power_of_two

FEW_OUTPUTS = 1 << 11
"""Below this, a GPU needs a thread group for every output."""
MANY_OUTPUTS = 1 << 14
"""From this on, other thread groups hide the wait for memory, and each should be small."""


@dataclass(frozen=True)
class GemvSchedule:
    stage: MatMulStage
    threads: int
    lanes: int
    unroll: int
    columns: int = 1
    """The outputs that a thread group owns. They share each load of the activation."""
    run: int = 1
    """Adjacent vectors that a lane takes at a time. In a block format they share a scale."""
    name = "gemv"

    @classmethod
    def default(cls, stage: MatMulStage, target: Target, in_blocks: bool) -> Self:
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
