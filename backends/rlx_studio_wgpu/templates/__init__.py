"""One template for each kind of anchor. A template's fields are its schedule."""

from typing import Protocol

from rlx_studio.ir.kernel import (
    AttentionStage,
    MapStage,
    MatMulStage,
    RowStage,
    ScanStage,
    Stage,
    TopKStage,
)
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.templates.attention import Attention
from rlx_studio_wgpu.templates.gemm import Gemm
from rlx_studio_wgpu.templates.gemv import Gemv
from rlx_studio_wgpu.templates.map import Map
from rlx_studio_wgpu.templates.row import Row
from rlx_studio_wgpu.templates.scan import Scan
from rlx_studio_wgpu.templates.top_k import TopK
from rlx_studio_wgpu.wgsl.shader import Shader

MOST_GEMV_ROWS = 4


class Template(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def threads(self) -> int:
        """The workgroup size that it would like. It must work with any larger power of two."""

    def write(self, shader: Shader) -> tuple[int, str]:
        """How many workgroups it needs, and their code in terms of `group` and `thread`."""


def template_for(stage: Stage, target: Target) -> Template:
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
