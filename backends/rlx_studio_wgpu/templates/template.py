"""What every template offers."""

from typing import Protocol

from rlx_studio_wgpu.wgsl.shader import Shader


class Template(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def threads(self) -> int:
        """The workgroup size that it would like. It must work with any larger power of two."""

    def write(self, shader: Shader) -> tuple[int, str]:
        """How many workgroups it needs, and their code in terms of `group` and `thread`."""
