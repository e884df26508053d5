"""Finding adapters, and describing each as a Target."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from rlx_studio.errors import NoAdapterError, StudioError
from rlx_studio.ir.backend import Adapter, matching
from rlx_studio.ir.target import Target
from rlx_studio.process.environment import unless_set, variables
from rlx_studio_wgpu.runtime import lavapipe
from rlx_studio_wgpu.runtime.defects import defect_of
from rlx_studio_wgpu.runtime.library import find_library, library_of
from rlx_studio_wgpu.runtime.uuids import vulkan_devices
from rlx_studio_wgpu.runtime.widths import cores_of

_PREFERENCE = ["DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU"]
_LARGEST_ADDRESSABLE = (1 << 32) - 16
_MANY_PASSES = 1 << 14


@cache
def find_adapters(library: str) -> list[tuple[Adapter, Any]]:
    """Each adapter with the library's handle for it, best first."""
    with _loader_settings():
        handles = find_library(library).adapters()
    rank = {kind: place for place, kind in enumerate(_PREFERENCE)}
    handles.sort(key=lambda handle: rank.get(handle.info["adapter_type"], rank["Unknown"]))
    return sorted(((describe(x), x) for x in handles), key=lambda found: bool(found[0].defect))


def choose_adapter(wanted: str | None, library: str = "wgpu") -> tuple[Adapter, Any]:
    found = find_adapters(library)
    if all(adapter.defect for adapter, _ in found):
        linux = sys.platform.startswith("linux")
        remedy = "run `rlx-studio doctor` to fetch a software one, or " if linux else ""
        cause = _refusal(found[0][0]) if found else "no Vulkan, Metal or DX12 adapter"
        raise NoAdapterError(f"{cause}: {remedy}install your GPU's driver")
    adapter, handle = found[0] if wanted is None else _matching(found, wanted)
    if adapter.defect:
        raise StudioError(_refusal(adapter))
    return adapter, handle


def _refusal(adapter: Adapter) -> str:
    return f"{adapter} is refused, since {adapter.defect}"


def _matching(found: list[tuple[Adapter, Any]], wanted: str) -> tuple[Adapter, Any]:
    if not wanted.startswith("GPU-"):
        return found[matching([adapter for adapter, _ in found], wanted)[0]]
    with _loader_settings():
        devices = vulkan_devices()
    for place, (name, uuid) in enumerate(devices):
        if uuid == wanted:  # wgpu lists cards of one name in the loader's order.
            alike = [x for x in found if (x[0].name, x[0].api) == (name, "Vulkan")]
            if len(alike) == sum(other == name for other, _ in devices):
                return alike[sum(other == name for other, _ in devices[:place])]
    raise StudioError(f"Vulkan offers no adapter with the UUID {wanted}")


def _loader_settings() -> AbstractContextManager[None]:
    if not sys.platform.startswith("linux"):
        return nullcontext()
    # Mesa's device-select layer prints an error wherever there is no desktop session.
    return variables(unless_set("NODEVICE_SELECT", "1") | lavapipe.offer_to_vulkan())


def describe(handle: Any) -> Adapter:
    """Where kernels gain nothing from more, a limit is WebGPU's default, or the adapter's less."""
    info, limits, features, usual = handle.info, handle.limits, handle.features, Target()
    largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"])
    metal = info["backend_type"] == "Metal"
    target = Target(
        software=info["adapter_type"] == "CPU",
        metal=metal,
        f16="shader-f16" in features,
        integer_dots=True,
        cores=cores_of(info["device"], info["adapter_type"]),
        timestamps="timestamp-query" in features,
        binding_bytes=min(largest, _LARGEST_ADDRESSABLE),
        workgroup_bytes=limits["max-compute-workgroup-storage-size"],
        workgroup_threads=min(
            usual.workgroup_threads, limits["max-compute-invocations-per-workgroup"]
        ),
        workgroups_per_dimension=min(
            usual.workgroups_per_dimension, limits["max-compute-workgroups-per-dimension"]
        ),
        passes_in_flight=usual.passes_in_flight if metal else _MANY_PASSES,
    )
    name, api = info["device"], info["backend_type"]
    library = library_of(handle)
    target = library.target(handle, target)
    return Adapter(library.name, name, api, target, info["description"], defect_of(handle))
