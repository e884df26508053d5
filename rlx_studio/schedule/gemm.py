"""The schedule of a matmul of many rows: its tile, and how threads share it."""

from dataclasses import dataclass, replace
from typing import Self

from rlx_studio.ir.kernel import MatMulStage, loads
from rlx_studio.ir.target import Target
from rlx_studio.schedule.sizes import VECTOR_BYTES, ceil_div

THREAD_COLUMNS = 16
WORKGROUPS_PER_CORE = 2
SHORT_K = 256
"""Up to this, a tile is done too soon to hide its loads and stores, unless others run beside it."""

_TILES = (
    # threads, rows, columns, depth, across, slices, unroll
    (256, 8, 8, 8, 16, 1, 8),  # 128 × 128
    (128, 8, 8, 4, 8, 1, 4),  # 128 × 64
    (128, 8, 4, 8, 16, 1, 8),  # 64 × 64
    (128, 4, 4, 8, 8, 1, 2),  # 64 × 32
    (128, 8, 4, 16, 4, 8, 2),  # 32 × 16
    (128, 4, 4, 16, 4, 8, 2),  # 16 × 16
)
_WIDE = (128, 8, 8, 4, 16, 1, 1)
"""64 × 128, in place of the first two where the right operand lies along n, as an image does."""


def lies_along_k(stage: MatMulStage) -> bool:
    """Whether the right operands' elements are adjacent in memory along k, as a weight's are."""
    return all((stage.k, 1) in x.address.terms for x in loads(*stage.rights))


@dataclass(frozen=True)
class GemmSchedule:
    stage: MatMulStage
    threads: int
    rows: int
    columns: int
    """The outputs that one thread holds."""
    depth: int
    """Vectors along k that go through workgroup memory at a time; 0 reads buffers directly."""
    across: int = THREAD_COLUMNS
    """Threads side by side along a row of the tile."""
    slices: int = 1
    unroll: int = 2
    name = "gemm"

    @classmethod
    def default(cls, stage: MatMulStage, target: Target) -> Self:
        """The largest tile that fits, and still gives enough workgroups."""
        count = len(stage.rights)
        if target.software:
            return cls(stage, 64, 4, max(1, 4 // count), depth=0)
        largest = stage.k.extent > SHORT_K and stage.m.extent > 64
        tiles = _TILES[0 if largest else 1 :] if lies_along_k(stage) else (_WIDE, *_TILES[2:])
        choices = (
            cls(stage, threads, rows, max(1, columns // count), *rest)
            for threads, rows, columns, *rest in tiles
        )
        fitting = [x for x in choices if x.fits(target)] or [cls(stage, 64, 2, 2, depth=0)]
        enough = WORKGROUPS_PER_CORE * target.cores
        return next((x for x in fitting if x.workgroups >= enough), fitting[-1])

    def fits(self, target: Target) -> bool:
        (height, width), stage = self.shape, self.stage
        staged = (height + len(stage.rights) * width) * (self.depth + 1)
        folded = (len(stage.rights) + stage.squares) * self.threads if self.slices > 1 else 0
        room = target.workgroup_bytes * 7 // 8  # Other branches of the kernel need a little.
        return (
            self.threads <= target.workgroup_threads and max(staged, folded) * VECTOR_BYTES <= room
        )

    @property
    def folded(self) -> int:
        """How many batches lie end to end along n. Where all have the same left operand, as the
        images of a convolution do, a tile may span several, and none is left part empty."""
        stage = self.stage
        ragged = stage.n.extent % self.shape[1] > 0
        return stage.batch.extent if ragged and stage.shares_left else 1

    @property
    def workgroups(self) -> int:
        (height, width), stage, folded = self.shape, self.stage, self.folded
        tiles = ceil_div(stage.m.extent, height) * ceil_div(folded * stage.n.extent, width)
        return stage.batch.extent // folded * tiles

    @property
    def down(self) -> int:
        """Threads along a column of the tile."""
        return self.threads // (self.across * self.slices)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows * self.down, self.columns * self.across

    def with_threads(self, threads: int) -> Self:
        """Threads beyond those that it asked for become more slices, so the tile still fits."""
        across, wanted = min(self.across, threads), self.slices * threads // self.threads
        slices = max(1, min(wanted, self.depth, threads // across))
        return replace(self, threads=threads, across=across, slices=slices)
