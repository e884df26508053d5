"""The device's capacity. wgpu reports no memory size, so a card is simply asked for the bytes."""

from typing import Any

import wgpu

from rlx_studio.ir.backend import fits_in_host_memory
from rlx_studio_wgpu.runtime.library import library_of

_CHUNK = 256 << 20


def fits(device: Any, nbytes: int, already_held: int) -> bool:
    if device.adapter.info["adapter_type"] != "DiscreteGPU":
        return fits_in_host_memory(nbytes)
    chunks = []
    try:
        for _ in range((nbytes - already_held) // _CHUNK):
            chunks.append(device.create_buffer(size=_CHUNK, usage=wgpu.BufferUsage.STORAGE))
    except library_of(device).error:
        return False
    finally:
        for chunk in chunks:
            chunk.destroy()
    return True
