"""The schedule of a gemm on subgroup matrices, which tensor cores multiply: its tile."""

import math
from dataclasses import dataclass, replace
from typing import Self

from rlx_studio.ir.kernel import MatMulStage
from rlx_studio.ir.target import MatrixShape, Target
from rlx_studio.schedule.gemm import SHORT_K
from rlx_studio.schedule.sizes import CHUNK, LANES, VECTOR_BYTES, ceil_div, power_of_two

ENOUGH_CORES = 0.7
"""A larger tile that keeps this share of the cores busy outruns a smaller one that fills them."""

_TILES = (
    # subgroups, rows, columns, depth, across, slices, unroll
    (8, 4, 2, 4, 4, 1, 1),  # 128 × 128, with matrices of 16
    (4, 4, 2, 4, 2, 1, 1),  # 128 × 64
    (4, 2, 4, 2, 2, 1, 1),  # 64 × 128
    (8, 2, 2, 8, 2, 2, 2),  # 64 × 64
    (8, 2, 2, 4, 4, 2, 1),  # 32 × 128
    (8, 2, 2, 8, 2, 4, 1),  # 32 × 64
    (8, 2, 2, 16, 1, 8, 2),  # 32 × 32
    (8, 2, 1, 16, 1, 8, 2),  # 32 × 16
    (8, 1, 1, 16, 1, 8, 2),  # 16 × 16
)
_SOFTWARE_TILE = (4, 1, 1, 2, 2, 1, 1)
"""Lavapipe takes long to compile each multiplication of matrices."""


@dataclass(frozen=True)
class MatrixGemmSchedule:
    stage: MatMulStage
    matrix: MatrixShape
    threads: int
    rows: int
    columns: int
    """The matrices of sums that one subgroup holds, for each of the stage's weights."""
    depth: int
    """Matrices along k that are staged at a time."""
    across: int
    """Subgroups side by side along a row of the tile."""
    slices: int
    """Subgroups that share the same sums, each over a part of k."""
    unroll: int = 1
    """Rounds whose operands are being fetched at a time."""
    name = "matrix_gemm"

    @classmethod
    def default(
        cls, stage: MatMulStage, matrix: MatrixShape, target: Target, share: float
    ) -> Self | None:
        """The largest tile that fills the stage's `share` of the GPU, and is not mostly padding.
        With a short k it is shallow, so that more workgroups fit on a core."""
        tiles, fitting = [_SOFTWARE_TILE] if target.software else _TILES, list[Self]()
        for subgroups, rows, columns, depth, *rest in tiles:
            threads = min(subgroups * matrix.lanes, target.workgroup_threads)
            columns = ceil_div(columns, len(stage.rights))
            depth = min(depth, 2) if stage.k.extent <= SHORT_K else depth
            tile = cls(stage, matrix, threads, rows, columns, depth, *rest).clamped()
            if tile.fits(target):
                fitting.append(tile)
        enough = ENOUGH_CORES * share * target.cores
        filling = (x for x in fitting if x.workgroups >= enough and x.is_snug)
        return next(filling, fitting[-1] if fitting else None)

    def clamped(self) -> Self:
        """With each field brought within what the stage and the other fields allow."""
        subgroups = self.threads // self.matrix.lanes
        needed = ceil_div(self.stage.k.extent, self.matrix.size)
        across = min(self.across, subgroups)
        slices = min(self.slices, subgroups // across)
        depth = max(min(self.depth, power_of_two(needed)), slices)
        unroll = math.gcd(max(self.unroll, 1), ceil_div(needed, depth))
        return replace(self, across=across, slices=slices, depth=depth, unroll=unroll)

    def fits(self, target: Target) -> bool:
        squares = self.shape[0] * self.chunks // LANES if self.stage.squares else 0
        needed = (self.staged_vectors + squares) * VECTOR_BYTES
        room = target.workgroup_bytes * 7 // 8  # Other branches of the kernel need a little.
        return self.threads <= target.workgroup_threads and needed <= room

    @property
    def down(self) -> int:
        """Subgroups along a column of the tile."""
        return self.threads // (self.matrix.lanes * self.across * self.slices)

    @property
    def shape(self) -> tuple[int, int]:
        size = self.matrix.size
        return self.rows * self.down * size, self.columns * self.across * size

    @property
    def chunks(self) -> int:
        """In a staged line."""
        return self.depth * self.matrix.size // CHUNK

    @property
    def staged_vectors(self) -> int:
        """The operands, or in their place the row of matrices that each subgroup hands on."""
        (height, width), count = self.shape, len(self.stage.rights)
        operands = (height + count * width) * (self.chunks + 1)
        sums = self.slices * count * self.down * self.matrix.size * (width // LANES + 1)
        return max(operands, sums)

    @property
    def rounds(self) -> int:
        return ceil_div(self.stage.k.extent, self.chunks * CHUNK)

    @property
    def matrices(self) -> int:
        """The products that are tiled apart. Those that share their left lie side by side."""
        return 1 if self.stage.shares_left else self.stage.batch.extent

    @property
    def lines_across(self) -> int:
        """The columns that are tiled. Where products lie side by side, each has whole vectors."""
        stage = self.stage
        if not stage.shares_left:
            return stage.n.extent
        return stage.batch.extent * ceil_div(stage.n.extent, LANES) * LANES

    @property
    def workgroups(self) -> int:
        height, width = self.shape
        tiles = ceil_div(self.stage.m.extent, height) * ceil_div(self.lines_across, width)
        return self.matrices * tiles

    @property
    def is_snug(self) -> bool:
        """Whether the matmul reaches past the middle of each side that is over two matrices."""
        sides = zip((self.stage.m.extent, self.lines_across), self.shape, strict=True)
        return all(side < 2 * extent or side <= 2 * self.matrix.size for extent, side in sides)
