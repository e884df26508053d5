"""The schedules in which a thread group owns a row or a column: reductions, top-k and the scan."""

from dataclasses import dataclass
from typing import Self

from rlx_studio.ir.kernel import RowStage, ScanStage, TopKStage
from rlx_studio.ir.target import Target
from rlx_studio.schedule.sizes import LANES, ROLLED, ceil_div, power_of_two


@dataclass(frozen=True)
class RowSchedule:
    stage: RowStage
    threads: int
    lanes: int
    unroll: int
    name = "row"

    @classmethod
    def default(cls, stage: RowStage, target: Target) -> Self:
        """A lane takes one vector, or up to four where there are rows enough to fill the GPU."""
        if target.software:
            return cls(stage, threads=32, lanes=1, unroll=ROLLED)
        vectors, unroll = ceil_div(stage.column.extent, LANES), 4
        filling = ceil_div(target.resident_threads, stage.row.extent)
        wanted = min(vectors, max(filling, ceil_div(vectors, unroll)))
        lanes = min(power_of_two(wanted), target.workgroup_threads, 256)
        return cls(stage, max(lanes, 128), lanes, unroll)


@dataclass(frozen=True)
class TopKSchedule:
    stage: TopKStage
    threads: int
    lanes: int
    name = "top_k"

    @classmethod
    def default(cls, stage: TopKStage, target: Target) -> Self:
        if target.software:
            return cls(stage, threads=32, lanes=1)
        lanes = min(power_of_two(stage.column.extent), target.workgroup_threads, 256)
        return cls(stage, threads=max(lanes, 128), lanes=lanes)


@dataclass(frozen=True)
class ScanSchedule:
    stage: ScanStage
    threads: int
    lanes: int
    name = "scan"

    @classmethod
    def default(cls, stage: ScanStage, target: Target) -> Self:
        if target.software:
            return cls(stage, threads=32, lanes=1)
        return cls(
            stage, threads=128, lanes=min(8, power_of_two(ceil_div(stage.depth.extent, LANES)))
        )
