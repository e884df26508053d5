"""Stages in turn: one workgroup stands in for each of a stage's workgroups, one after another."""

from dataclasses import dataclass

from rlx_studio.ir.index import Variable
from rlx_studio_wgpu.templates.template import Template
from rlx_studio_wgpu.wgsl.shader import Shader

_WAIT = "storageBarrier();\nworkgroupBarrier();"


@dataclass(frozen=True)
class Chained:
    unit: Variable
    links: tuple[Template, ...]

    @property
    def name(self) -> str:
        return ">".join(link.name for link in self.links)

    @property
    def threads(self) -> int:
        return max(link.threads for link in self.links)

    def write(self, shader: Shader) -> tuple[int, str]:
        lines, branch, shader.chained = ["unit = group;"], shader.suffix, True
        for number, link in enumerate(self.links):
            shader.suffix = f"{branch}_{link.name}{number}"
            count, body = link.write(shader)
            rounds = f"for (var group = 0u; group < {count}u + id.z; group++) {{"
            opening = rounds if count > 1 else "{\nlet group = 0u;"
            lines += [opening, body, _WAIT, "}"]
        return self.unit.extent, "\n".join(lines)
