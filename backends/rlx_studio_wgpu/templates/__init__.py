"""One template for each kind of anchor. A template's fields are its schedule."""

from dataclasses import replace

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

MOST_GEMV_ROWS = 4


def template_for(stage: Stage | Chain, target: Target) -> Template:
    if isinstance(stage, Chain):
        spare = replace(target, workgroup_bytes=target.workgroup_bytes - target.handover_bytes)
        return Chained(stage.unit, tuple(template_for(each, spare) for each in stage.stages))
    return rescheduled(_default(stage, target), target)


def stage_templates(kernel: Kernel, target: Target) -> list[Template]:
    """The template of every stage, those in chains too."""
    branches = (template_for(branch, target) for branch in kernel.branches)
    return [x for each in branches for x in (each.links if isinstance(each, Chained) else [each])]


def _default(stage: Stage, target: Target) -> Template:
    match stage:
        case MapStage():
            return Map(stage)
        case RowStage():
            return Row.scheduled(stage, target)
        case MatMulStage():
            return (Gemv if stage.m.extent <= MOST_GEMV_ROWS else Gemm).scheduled(stage, target)
        case AttentionStage():
            return Attention.scheduled(stage, target)
        case TopKStage():
            return TopK.scheduled(stage, target)
        case ScanStage():
            return Scan.scheduled(stage, target)
        case SortStage():
            return Sort(stage)
