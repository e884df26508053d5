"""Finding adapters, and describing each as a Target."""

import sys
from functools import cache
from typing import Any

from rlx_studio.errors import NoAdapterError, StudioError
from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.target import Target
from rlx_studio.process.environment import unless_set, variables
from rlx_studio_wgpu.runtime import lavapipe
from rlx_studio_wgpu.runtime.defects import defect_of
from rlx_studio_wgpu.runtime.library import find_library, library_of
from rlx_studio_wgpu.runtime.widths import cores_of

_PREFERENCE = ["DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU"]
_LARGEST_ADDRESSABLE = (1 << 32) - 16
_MANY_PASSES = 1 << 14


@cache
def find_adapters(library: str) -> list[tuple[Adapter, Any]]:
    """Each adapter with the library's handle for it, best first."""
    for_the_loader = {}
    if sys.platform.startswith("linux"):
        # Mesa's device-select layer prints an error wherever there is no desktop session.
        for_the_loader = unless_set("NODEVICE_SELECT", "1") | lavapipe.offer_to_vulkan()
    with variables(for_the_loader):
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
    if wanted.isdecimal() and int(wanted) < len(found):
        return found[int(wanted)]
    for adapter, handle in found:
        if len(wanted) > 1 and wanted.lower() in str(adapter).lower():
            return adapter, handle
    listed = "; ".join(f"[{index}] {adapter}" for index, (adapter, _) in enumerate(found))
    raise StudioError(f"no adapter matches {wanted!r}; choose from {listed}")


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
