"""The schedule of attention: how threads share the queries, the keys and each row."""

from dataclasses import dataclass, replace
from typing import Self

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import AttentionStage
from rlx_studio.ir.target import Target
from rlx_studio.schedule.sizes import LANES, ceil_div, power_of_two

MAX_VECTORS = 4
"""Of one row, that a lane holds on a software adapter, which is slow to compile many more."""
THREAD_GROUPS_PER_CORE = 4
THREADS_PER_CORE = 256


@dataclass(frozen=True)
class AttentionSchedule:
    stage: AttentionStage
    threads: int
    lanes: int
    unroll: int
    """Keys that a key partition takes at a time."""
    across: int
    """The lanes of a key partition."""
    rows: int = 1
    """The queries that a thread group owns. They share each load of a key and a value."""
    name = "attention"

    @classmethod
    def default(cls, stage: AttentionStage, target: Target) -> Self:
        """Queries share a thread group only if enough groups remain to fill the device. More key
        partitions make up any shortfall."""
        vectors = ceil_div(max(stage.depth.extent, stage.width.extent), LANES)
        whole = min(power_of_two(vectors), target.workgroup_threads)
        if target.software:
            across = max(min(whole, 8), whole // MAX_VECTORS)
            return cls(stage, max(across, 8), lanes=across, unroll=1, across=across)
        across = min(whole, max(4, min(32, whole // 2)))
        unroll = 4 if vectors <= 2 * across and stage.split.extent == 1 else 2
        unroll = unroll if target.subgroups else 1
        spans = stage.batch.extent * stage.head.extent * stage.split.extent
        groups = {rows: spans * ceil_div(stage.query.extent, rows) for rows in (1, 2, 4)}
        enough = THREAD_GROUPS_PER_CORE * target.cores
        rows = max(x for x in groups if x == 1 or (x <= unroll and groups[x] >= enough))
        keys = stage.key.extent // stage.split.extent
        streaming = stage.split.extent > 1  # More threads hide the wait for a long cache.
        resident = target.resident_threads // min(rows, stage.query.extent)
        threads = resident if streaming else THREADS_PER_CORE * target.cores
        filling = ceil_div(threads, groups[rows] * across)
        least = min(4 if streaming else 8, keys // 32)
        key_partitions = min(max(filling, least), ceil_div(keys, unroll))
        lanes = min(across * power_of_two(key_partitions), target.workgroup_threads)
        own = lanes * power_of_two(ceil_div(stage.query.extent, rows))
        return cls(stage, max(lanes, min(own, 128), 32), lanes, unroll, across, rows)

    @property
    def key_partitions(self) -> int:
        return self.lanes // self.across

    def parts(self, axis: Variable) -> range:
        """The vectors of a row that one lane holds."""
        return range(ceil_div(axis.extent, LANES * self.across))

    def clamped(self) -> Self:
        """With each field brought within what the stage and the other fields allow."""
        rows, across = min(self.rows, self.stage.query.extent), min(self.across, self.lanes)
        return replace(self, rows=rows, across=across, unroll=max(self.unroll, 1))
