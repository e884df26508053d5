"""One template for each kind of anchor. A template's fields are its schedule."""

from dataclasses import replace
from typing import cast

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
    loads,
)
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates.attention import Attention
from rlx_studio_wgpu.templates.chain import Chained
from rlx_studio_wgpu.templates.gemm import Gemm
from rlx_studio_wgpu.templates.gemv import Gemv
from rlx_studio_wgpu.templates.map import Map
from rlx_studio_wgpu.templates.row import Row
from rlx_studio_wgpu.templates.scan import Scan
from rlx_studio_wgpu.templates.schedules import rescheduled
from rlx_studio_wgpu.templates.sort import Sort
from rlx_studio_wgpu.templates.template import Template
from rlx_studio_wgpu.templates.top_k import TopK

MAX_GEMV_ROWS = 4


def branch_templates(kernel: Kernel, target: Target) -> list[Template]:
    def of(stage: Stage | Chain, target: Target) -> Template:
        if isinstance(stage, Chain):
            spare = replace(target, workgroup_bytes=target.workgroup_bytes - target.handover_bytes)
            return Chained(stage.unit, tuple(of(each, spare) for each in stage.stages))
        return cast(Template, rescheduled(_default(stage, kernel, target), target))

    return [of(branch, target) for branch in kernel.branches]


def stage_templates(kernel: Kernel, target: Target) -> list[Template]:
    """The template of every stage, those in chains too."""
    branches = branch_templates(kernel, target)
    return [x for each in branches for x in (each.links if isinstance(each, Chained) else [each])]


def _reads_blocks(stage: MatMulStage, kernel: Kernel) -> bool:
    bindings = kernel.bindings + kernel.handovers
    return any(bindings[x.binding].type.format.block.values > 1 for x in loads(*stage.rights))


def _default(stage: Stage, kernel: Kernel, target: Target) -> Template:
    match stage:
        case MapStage():
            return Map(stage)
        case RowStage():
            return Row.scheduled(stage, target)
        case MatMulStage() if stage.m.extent <= MAX_GEMV_ROWS:
            return Gemv.scheduled(stage, target, _reads_blocks(stage, kernel))
        case MatMulStage():
            return Gemm.scheduled(stage, target)
        case AttentionStage():
            return Attention.scheduled(stage, target)
        case TopKStage():
            return TopK.scheduled(stage, target)
        case ScanStage():
            return Scan.scheduled(stage, target)
        case SortStage():
            return Sort(stage)
