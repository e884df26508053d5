"""The schedule of attention on subgroup matrices: its blocks of queries and of keys."""

from dataclasses import dataclass, replace
from typing import Self

from rlx_studio.ir.kernel import AttentionStage
from rlx_studio.ir.target import MatrixShape, Target
from rlx_studio.schedule.sizes import CHUNK, LANES, VECTOR_BYTES, ceil_div

MAX_HEAD_MATRICES = 8
"""Along a head's width. The sums of a wider head would not stay in registers."""


@dataclass(frozen=True)
class MatrixAttentionSchedule:
    stage: AttentionStage
    matrix: MatrixShape
    threads: int
    """Each owns the softmax of one query."""
    columns: int
    """Matrices of keys that are staged at a time."""
    name = "matrix_attention"

    @classmethod
    def default(cls, stage: AttentionStage, matrix: MatrixShape, target: Target) -> Self | None:
        widest = max(stage.depth.extent, stage.width.extent)
        if matrix.lanes % matrix.size or widest > MAX_HEAD_MATRICES * matrix.size:
            return None
        choices = (cls(stage, matrix, count * matrix.lanes, 2) for count in (8, 4, 2, 1))
        fitting = [x for x in choices if x.fits(target)]
        filling = (
            x
            for x in fitting
            if x.workgroups >= target.cores and 2 * stage.query.extent > x.threads
        )
        return next(filling, fitting[-1] if fitting else None)

    def clamped(self) -> Self:
        """A query's line holds its weights in one half, and a matrix of sums in the other."""
        return replace(self, columns=max(self.columns, 2))

    def fits(self, target: Target) -> bool:
        needed = (self.staged_vectors + 1) * VECTOR_BYTES
        return self.threads <= target.workgroup_threads and needed <= target.workgroup_bytes

    def chunks(self, extent: int) -> int:
        """In a staged line of this many values, which is a whole number of matrices."""
        return ceil_div(extent, self.matrix.size) * self.matrix.size // CHUNK

    @property
    def keys(self) -> int:
        return self.columns * self.matrix.size

    @property
    def staged_vectors(self) -> int:
        """The scores with the keys and values, or at first the queries."""
        depth, width = (self.chunks(x.extent) + 1 for x in (self.stage.depth, self.stage.width))
        scores = self.threads * (self.keys // LANES + 1)
        return max(scores + self.keys * (depth + width), self.threads * depth)

    @property
    def workgroups(self) -> int:
        stage = self.stage
        return stage.batch.extent * stage.head.extent * ceil_div(stage.query.extent, self.threads)
