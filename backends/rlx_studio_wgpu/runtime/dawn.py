"""Dawn, through the package `wgpudawn`. Unlike wgpu-native, it can enable subgroup matrices."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import wgpudawn
from wgpudawn.backends.dawn import extras
from wgpudawn.backends.dawn._ffi import ffi, lib

from rlx_studio.ir.target import MatrixShape, Target
from rlx_studio_wgpu.runtime.library import APIS, Library

_MATRICES = "chromium-experimental-subgroup-matrix"
_THREAD_SAFE = "implicit-device-synchronization"


@contextmanager
def _without_stderr() -> Iterator[None]:
    """As it lists adapters, Dawn's own code warns of limits that Studio never uses."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


class Dawn(Library):
    name = "dawn"
    error = wgpudawn.GPUError
    ffi = ffi
    lib = lib
    features = frozenset({"shader-f16", "subgroups", "timestamp-query", _MATRICES, _THREAD_SAFE})
    can_skip_bounds_checks = True
    encodes_at_submit = True

    def adapters(self) -> list[Any]:
        with suppress(RuntimeError):  # Dawn has been started already.
            extras.set_instance_extras(
                backends=APIS,
                enable_toggles=["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia"],
                disable_toggles=["timestamp_quantization"],
            )
        with _without_stderr():
            return list(wgpudawn.gpu.enumerate_adapters_sync())

    def target(self, adapter: Any, common: Target) -> Target:
        """A matrix's shape is of use only where the subgroup that holds it has one known size."""
        shapes = [
            MatrixShape(x["m"], x["max_subgroup_size"])
            for x in extras.get_adapter_properties(adapter).get("subgroup_matrix_configs", [])
            if (x["component_type"], x["result_component_type"]) == ("f16", "f32")
            and x["min_subgroup_size"] == x["max_subgroup_size"]
            and x["m"] == x["n"] == x["k"]
        ]
        matrix = max(shapes, default=None) if common.f16 else None
        return replace(common, subgroups="subgroups" in adapter.features, matrix=matrix)

    def open(self, adapter: Any, bounds_checks: bool = True) -> Any:
        """An adapter makes only one device, so each device gets a fresh handle on it."""
        twins = (x for x in self.adapters() if self._identity(x) == self._identity(adapter))
        return extras.request_device_sync(
            next(twins),
            required_features=sorted(self.features & adapter.features),
            enable_toggles=[] if bounds_checks else ["disable_robustness"],
        )

    def nanoseconds_per_tick(self, device: Any) -> float:
        return 1.0

    def poll(self, device: Any, block: bool) -> bool:
        if block:
            device.queue.on_submitted_work_done_sync()
        extras.process_events()
        return block

    def readable(self, buffer: Any, size: int) -> Any:
        return lib.wgpuBufferGetConstMappedRange(buffer._internal, 0, size)

    @staticmethod
    def _identity(adapter: Any) -> object:
        return dict(adapter.info), extras.get_adapter_properties(adapter).get("vulkan_uuids")
