"""The wgpu and Dawn backends. Rendering needs no device, so a library is imported only to run."""

from rlx_studio.ir.backend import Adapter, Device, Source
from rlx_studio.ir.program import Launch, Program
from rlx_studio.ir.target import Schedule, Target
from rlx_studio_wgpu.render import candidates, render


class WgpuBackend:
    library = "wgpu"

    def render(self, program: Program) -> tuple[Source, ...]:
        return render(program)

    def schedules(self, launch: Launch, target: Target) -> dict[str, list[Schedule]]:
        return candidates(launch.kernel, target)

    def adapters(self) -> list[Adapter]:
        from rlx_studio_wgpu.runtime.adapters import find_adapters
        from rlx_studio_wgpu.runtime.library import MissingLibraryError

        try:
            return [adapter for adapter, _ in find_adapters(self.library)]
        except MissingLibraryError:
            return []

    def choose(self, adapter: str | None = None) -> Adapter:
        from rlx_studio_wgpu.runtime.adapters import choose_adapter

        return choose_adapter(adapter, self.library)[0]

    def open(self, adapter: str | None = None) -> Device:
        from rlx_studio_wgpu.runtime.adapters import choose_adapter
        from rlx_studio_wgpu.runtime.device import WgpuDevice

        return WgpuDevice(*choose_adapter(adapter, self.library))

    def install_adapter(self) -> str:
        from rlx_studio_wgpu.runtime import lavapipe

        return f"Fetched lavapipe, a software Vulkan adapter, into {lavapipe.install()}"


class DawnBackend(WgpuBackend):
    library = "dawn"
