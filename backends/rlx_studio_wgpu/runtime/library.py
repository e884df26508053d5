"""The seam between the runtime and a WebGPU library. Both libraries have wgpu-py's API, so this
holds only what differs: wgpu-native's way here, and Dawn's in `dawn.py`."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import Any

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from rlx_studio.errors import StudioError
from rlx_studio.ir.target import Target

try:
    from wgpu.backends.wgpu_native._ffi import ffi, lib
except ImportError:
    ffi = lib = None

APIS = ["Vulkan", "Metal", "DX12"]
"""Unless it is told otherwise, wgpu falls back to OpenGL without a word."""


class MissingLibraryError(StudioError):
    """The extra that holds a backend's library is not installed."""


class Library:
    name = "wgpu"
    error: Any = wgpu.GPUError
    ffi: Any = ffi
    lib: Any = lib
    """Its C API, which is private. Without it, the runtime falls back on the public API."""
    features = frozenset({"shader-f16", "subgroup", "timestamp-query"})
    """Never all that an adapter lists: asking for some of those fails."""
    can_skip_bounds_checks = False
    encodes_at_submit = False
    """Whether the driver's commands are written as they are submitted, or as they are finished."""

    def adapters(self) -> list[Any]:
        with suppress(RuntimeError):  # wgpu has been started already; the filter below still holds
            set_instance_extras(backends=APIS)
        listed = wgpu.gpu.enumerate_adapters_sync()
        return [x for x in listed if "GL" not in x.info["backend_type"]]

    def target(self, adapter: Any, common: Target) -> Target:
        """With what this library's shaders can do there."""
        return replace(common, subgroups="subgroup" in adapter.features, dialect="wgpu")

    def open(self, adapter: Any, bounds_checks: bool = True) -> Any:
        features = sorted(self.features & adapter.features)
        return adapter.request_device_sync(required_features=features)

    def nanoseconds_per_tick(self, device: Any) -> float:
        return float(self.lib.wgpuQueueGetTimestampPeriod(device.queue._internal))

    def poll(self, device: Any, block: bool) -> bool:
        """Run the callbacks of finished work, and say whether all is known to be finished."""
        return bool(self.lib.wgpuDevicePoll(device._internal, block, self.ffi.NULL))

    def readable(self, buffer: Any, size: int) -> Any:
        """A pointer to the bytes of a buffer that is mapped for reading."""
        return self.lib.wgpuBufferGetMappedRange(buffer._internal, 0, size)


@cache
def find_library(name: str) -> Library:
    if name == Library.name:
        return Library()
    if not find_spec("wgpudawn"):
        raise MissingLibraryError("--backend dawn needs an extra: pip install 'rlx-studio[dawn]'")
    from rlx_studio_wgpu.runtime.dawn import Dawn

    return Dawn()


def library_of(handle: Any) -> Library:
    """The library that made an adapter, a device or any other object of the API."""
    return find_library("dawn" if type(handle).__module__.startswith("wgpudawn") else "wgpu")
