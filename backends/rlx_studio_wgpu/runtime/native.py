"""The few private calls into the WebGPU library, each beside a fallback on the public API.

A decode step is a few hundred launches of a few microseconds each, so the Python wrappers around
these calls would cost more than the GPU's work.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import wgpu

from rlx_studio.ir.types import Array
from rlx_studio_wgpu.runtime.library import library_of


class Dispatch(NamedTuple):
    pipeline: Any
    bind_group: Any
    grid: tuple[int, int, int]


def record_pass(encoder: Any, dispatches: Sequence[Dispatch], **options: Any) -> None:
    """Any error surfaces when the encoder is finished, through the public call."""
    compute_pass = encoder.begin_compute_pass(**options)
    _record(compute_pass, dispatches)
    compute_pass.end()


def _record(compute_pass: Any, dispatches: Sequence[Dispatch]) -> None:
    library = library_of(compute_pass)
    if (lib := library.lib) is None:
        for pipeline, bind_group, grid in dispatches:
            compute_pass.set_pipeline(pipeline)
            compute_pass.set_bind_group(0, bind_group)
            compute_pass.dispatch_workgroups(*grid)
        return
    handle, no_offsets = compute_pass._internal, library.ffi.NULL
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    for pipeline, bind_group, grid in dispatches:
        set_pipeline(handle, pipeline._internal)
        set_bind_group(handle, 0, bind_group._internal, 0, no_offsets)
        dispatch(handle, *grid)


def nanoseconds_per_tick(device: Any) -> float | None:
    """The public API leaves timestamps as raw ticks, so without this call they are of no use."""
    library = library_of(device)
    return None if library.lib is None else library.nanoseconds_per_tick(device)


def poll(device: Any, block: bool) -> bool:
    """Run the callbacks of finished work, and say whether all is finished."""
    library = library_of(device)
    if library.lib is None:
        device.queue.on_submitted_work_done_sync()
        return True
    return library.poll(device, block)


class HostBuffer:
    """A buffer that the host maps: a readback that results are copied into, or else a staging
    buffer that inputs are copied from. Either is reused from step to step."""

    def __init__(self, device: Any, size: int, readback: bool) -> None:
        use = wgpu.BufferUsage
        usage = use.COPY_DST | use.MAP_READ if readback else use.COPY_SRC | use.MAP_WRITE
        self.buffer = device.create_buffer(size=size, usage=usage)
        self._mode = wgpu.MapMode.READ if readback else wgpu.MapMode.WRITE
        self._library, self._mapped = library_of(device), False
        ffi, lib = self._library.ffi, self._library.lib
        if lib is not None:
            statuses = self._statuses = list[int]()
            signature = "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)"
            self._callback = ffi.callback(signature, lambda status, *_: statuses.append(status))
            mode = lib.WGPUCallbackMode_AllowProcessEvents
            fields = {"mode": mode, "callback": self._callback}
            self._request = ffi.new("WGPUBufferMapCallbackInfo *", fields)

    def map(self, poll: Callable[[float], object]) -> Array:
        """Its own bytes, which are valid until `unmap`. Until the submitted work lets go of them,
        `poll` is called with the seconds so far."""
        ffi, lib, size = self._library.ffi, self._library.lib, self.buffer.size
        if lib is None:
            self.buffer.map_sync(self._mode)
            self._mapped = True
            return np.frombuffer(self.buffer.read_mapped(), np.uint8)
        lib.wgpuBufferMapAsync(self.buffer._internal, self._mode, 0, size, self._request[0])
        start = time.perf_counter()
        while not self._statuses:
            poll(time.perf_counter() - start)
        if self._statuses.pop() != lib.WGPUMapAsyncStatus_Success:
            raise self._library.error("the device was lost during a transfer")
        self._mapped = True
        if self._mode == wgpu.MapMode.READ:
            address = self._library.readable(self.buffer, size)
        else:
            address = lib.wgpuBufferGetMappedRange(self.buffer._internal, 0, size)
        return np.frombuffer(ffi.buffer(address, size), np.uint8)

    def unmap(self) -> None:
        if self._mapped and self._library.lib is None:
            self.buffer.unmap()
        elif self._mapped:
            self._library.lib.wgpuBufferUnmap(self.buffer._internal)
        self._mapped = False
