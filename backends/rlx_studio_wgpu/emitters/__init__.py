"""Emitters: for each template, the WGSL that carries out its schedule.

An emitter returns its number of workgroups, and their code in terms of `workgroup` and `thread`.
"""

from collections.abc import Callable
from typing import Any

from rlx_studio.schedule.attention import AttentionSchedule
from rlx_studio.schedule.choice import ChainSchedule
from rlx_studio.schedule.fields import StageSchedule
from rlx_studio.schedule.flat import MapSchedule, SortSchedule
from rlx_studio.schedule.gemm import GemmSchedule
from rlx_studio.schedule.gemv import GemvSchedule
from rlx_studio.schedule.matrix_attention import MatrixAttentionSchedule
from rlx_studio.schedule.matrix_gemm import MatrixGemmSchedule
from rlx_studio.schedule.rows import RowSchedule, ScanSchedule, TopKSchedule
from rlx_studio_wgpu.emitters import (
    attention,
    elementwise,
    gemm,
    gemv,
    matrix_attention,
    matrix_gemm,
    row,
    scan,
    sort,
    top_k,
)
from rlx_studio_wgpu.wgsl.shader import Shader

EMITTERS: dict[type[StageSchedule], Callable[[Any, Shader], tuple[int, str]]] = {
    MapSchedule: elementwise.emit,
    RowSchedule: row.emit,
    GemvSchedule: gemv.emit,
    GemmSchedule: gemm.emit,
    AttentionSchedule: attention.emit,
    MatrixGemmSchedule: matrix_gemm.emit,
    MatrixAttentionSchedule: matrix_attention.emit,
    TopKSchedule: top_k.emit,
    ScanSchedule: scan.emit,
    SortSchedule: sort.emit,
}

_WAIT = "storageBarrier();\nworkgroupBarrier();"


def emit(schedule: StageSchedule | ChainSchedule, shader: Shader) -> tuple[int, str]:
    if isinstance(schedule, ChainSchedule):
        return _emit_chain(schedule, shader)
    return EMITTERS[type(schedule)](schedule, shader)


def _emit_chain(chain: ChainSchedule, shader: Shader) -> tuple[int, str]:
    """One workgroup stands in for each of a stage's workgroups, one after another."""
    lines, branch, shader.chained = ["unit = workgroup;"], shader.suffix, True
    for number, link in enumerate(chain.links):
        shader.suffix = f"{branch}_{link.name}{number}"
        count, body = emit(link, shader)
        rounds = f"for (var workgroup = 0u; workgroup < {count}u + id.z; workgroup++) {{"
        opening = rounds if count > 1 else "{\nlet workgroup = 0u;"
        lines += [opening, body, _WAIT, "}"]
    return chain.unit.extent, "\n".join(lines)
