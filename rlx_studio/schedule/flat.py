"""The schedules that have only a workgroup size: elementwise maps and the sort."""

from dataclasses import dataclass

from rlx_studio.ir.kernel import MapStage, SortStage


@dataclass(frozen=True)
class MapSchedule:
    stage: MapStage
    threads: int = 128
    name = "map"


@dataclass(frozen=True)
class SortSchedule:
    stage: SortStage
    threads: int = 128
    name = "sort"
