"""The choice of a template for each stage of a kernel."""

from dataclasses import dataclass, replace

from rlx_studio.ir.index import Variable
from rlx_studio.ir.kernel import (
    AttentionStage,
    Chain,
    Kernel,
    MapStage,
    MatMulStage,
    RowStage,
    ScanStage,
    SortStage,
    Stage,
    TopKStage,
)
from rlx_studio.ir.target import Target
from rlx_studio.schedule.attention import AttentionSchedule
from rlx_studio.schedule.fields import MatrixSchedule, StageSchedule, key_of, rescheduled
from rlx_studio.schedule.flat import MapSchedule, SortSchedule
from rlx_studio.schedule.gemm import GemmSchedule
from rlx_studio.schedule.gemv import GemvSchedule
from rlx_studio.schedule.matrix_attention import MatrixAttentionSchedule
from rlx_studio.schedule.matrix_gemm import MatrixGemmSchedule
from rlx_studio.schedule.rows import RowSchedule, ScanSchedule, TopKSchedule

MAX_GEMV_ROWS = 4
"""Up to this, every matmul is a gemv."""


@dataclass(frozen=True)
class ChainSchedule:
    unit: Variable
    links: tuple[StageSchedule, ...]

    @property
    def name(self) -> str:
        return ">".join(link.name for link in self.links)

    @property
    def threads(self) -> int:
        return max(link.threads for link in self.links)


def branch_schedules(kernel: Kernel, target: Target) -> list[StageSchedule | ChainSchedule]:
    """Each template's default, or what the target's profile sets in its place."""

    def of(stage: Stage, target: Target) -> StageSchedule:
        template = _on_matrices(stage, kernel, target) or _default(stage, kernel, target)
        return rescheduled(template, target)

    room = target.workgroup_bytes - target.intermediate_bytes
    spare = replace(target, workgroup_bytes=room, matrix=None)
    return [
        ChainSchedule(branch.unit, tuple(of(stage, spare) for stage in branch.stages))
        if isinstance(branch, Chain)
        else of(branch, target)
        for branch in kernel.branches
    ]


def stage_schedules(kernel: Kernel, target: Target) -> list[StageSchedule]:
    """The schedule of every stage, those in chains too."""
    return [
        schedule
        for branch in branch_schedules(kernel, target)
        for schedule in (branch.links if isinstance(branch, ChainSchedule) else [branch])
    ]


def uses_matrices(kernel: Kernel, target: Target) -> bool:
    schedules = stage_schedules(kernel, target) if target.matrix else []
    return any(isinstance(x, MatrixSchedule) for x in schedules)


def _is_gemv(stage: MatMulStage, target: Target) -> bool:
    """A profile that holds a gemm's schedule for the stage gets that gemm."""
    if stage.m.extent <= MAX_GEMV_ROWS:
        return True
    scheduled = key_of(GemmSchedule.default(stage, target)) in dict(target.schedules)
    return GemvSchedule.outruns_gemm(stage, target) and not scheduled


def _on_matrices(stage: Stage, kernel: Kernel, target: Target) -> StageSchedule | None:
    """Attention takes a thread for each query, so it cannot adopt another branch's threads."""
    match stage:
        case MatMulStage(in_f16=True) if target.matrix:
            total = sum(_products(x) for x in kernel.branches if isinstance(x, MatMulStage))
            share = _products(stage) / total
            return MatrixGemmSchedule.default(stage, target.matrix, target, share)
        case AttentionStage(in_f16=True) if target.matrix and len(kernel.branches) == 1:
            return MatrixAttentionSchedule.default(stage, target.matrix, target)
    return None


def _products(stage: MatMulStage) -> int:
    return stage.batch.extent * stage.m.extent * stage.n.extent * len(stage.rights)


def _default(stage: Stage, kernel: Kernel, target: Target) -> StageSchedule:
    match stage:
        case MapStage():
            return MapSchedule(stage)
        case RowStage():
            return RowSchedule.default(stage, target)
        case MatMulStage() if _is_gemv(stage, target):
            return GemvSchedule.default(stage, target, kernel.bindings + kernel.intermediates)
        case MatMulStage():
            return GemmSchedule.default(stage, target)
        case AttentionStage():
            return AttentionSchedule.default(stage, target)
        case TopKStage():
            return TopKSchedule.default(stage, target)
        case ScanStage():
            return ScanSchedule.default(stage, target)
        case SortStage():
            return SortSchedule(stage)
