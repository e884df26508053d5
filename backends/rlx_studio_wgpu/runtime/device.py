"""An open adapter, and loading a rendered program onto it."""

import os
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import wgpu

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.program import Buffer, BufferKind, Launch
from rlx_studio.ir.rendered import BoundRange, RenderedProgram
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weight_layout import padded
from rlx_studio_wgpu.emitters.peaks import peak
from rlx_studio_wgpu.runtime import capacity
from rlx_studio_wgpu.runtime.executable import WgpuExecutable
from rlx_studio_wgpu.runtime.library import library_of
from rlx_studio_wgpu.runtime.native import Dispatch
from rlx_studio_wgpu.runtime.queues import CHECKSUM_SHADER, MetalQueue, Queue
from rlx_studio_wgpu.runtime.resources import (
    Pipeline,
    Pipelines,
    Recipe,
    Weights,
    allocate,
    upload,
)
from rlx_studio_wgpu.runtime.timer import Timer

BOUNDS_CHECKS = "RLX_STUDIO_BOUNDS_CHECKS"
"""Set to 1, this variable keeps the checks on for Studio's own shaders too."""

_PEAK_RUNS = 8
_TINY = """@group(0) @binding(0) var<storage, read_write> count: array<u32>;
@compute @workgroup_size(1) fn main() { count[0] += 1u; }"""


class WgpuDevice:
    """The compiler bounds every address in Studio's own shaders, so those run without bounds
    checks where the library allows it. That is a setting of the whole device, so the first edited
    shader moves all later work to a device that checks."""

    def __init__(self, adapter: Adapter, handle: Any) -> None:
        self.adapter, self._handle, self._library = adapter, handle, library_of(handle)
        self._open(not self._library.can_skip_bounds_checks or os.getenv(BOUNDS_CHECKS) == "1")

    def _open(self, bounds_checks: bool) -> None:
        self.bounds_checks = bounds_checks
        self._device = device = self._library.open(self._handle, bounds_checks)
        self._known_to_fit = 0
        self._pipelines, target = Pipelines(device), self.adapter.target
        self._queue = Queue(device, target)
        if target.metal and self._library.name == "wgpu":
            words = allocate(device, 8)
            self._queue = MetalQueue(device, target, words, self._alone(CHECKSUM_SHADER, words))
        self._weights = Weights(self._queue)
        self._timer = Timer(self._queue, target, self._alone(_TINY, allocate(device, 4)))

    def can_hold(self, nbytes: int) -> bool:
        """The last model's weights are still here, so only the bytes beyond those are tried."""
        if nbytes > self._known_to_fit and capacity.fits(self._device, nbytes, self._known_to_fit):
            self._known_to_fit = nbytes
        return nbytes <= self._known_to_fit

    def allocate_state(
        self, contents: Mapping[str, Array], on_host: Container[str] = ()
    ) -> dict[str, Any]:
        def place(name: str, values: Array) -> Any:
            format = Format.I32 if values.dtype.kind == "i" else Format.F32
            return (
                values.astype(format.numpy)
                if name in on_host
                else upload(self._device, values, format)
            )

        with self._explained():
            return {name: place(name, values) for name, values in contents.items()}

    def load(self, program: RenderedProgram, state: object) -> WgpuExecutable:
        ranges = [self._bound_ranges(program, launch) for launch in program.launches]
        sources = program.sources
        if not self.bounds_checks and any(source.edited for source in sources):
            self._open(bounds_checks=True)
        recipes = [
            Recipe(source.text, tuple(bound.written for bound in own))
            for source, own in zip(sources, ranges, strict=True)
        ]
        with self._explained():
            held = self._brought_here(cast(dict[str, Any], state))
            buffers, position = self._buffers(program, held), self._uniform()
            dispatches = []
            for source, own, pipeline in zip(
                sources, ranges, self._pipelines.built(recipes), strict=True
            ):
                resources = [
                    {
                        "buffer": buffers[x.buffer],
                        "offset": x.span.start,
                        "size": padded(len(x.span)),
                    }
                    for x in own
                ]
                dispatches.append(self._dispatch(pipeline, resources, source.grid, position))
            return WgpuExecutable(
                self._queue, program, buffers, held, position, dispatches, self._timer
            )

    def peak_gflop_per_s(self, on_matrices: bool) -> float | None:
        text, workgroups, operations = peak(self.adapter.target, on_matrices)
        dispatch = self._alone(text, allocate(self._device, 32))._replace(grid=(workgroups, 1, 1))
        seconds = self._timer.time([[dispatch]] * _PEAK_RUNS)
        return operations / min(seconds) / 1e9 if seconds else None

    def _brought_here(self, state: dict[str, Any]) -> dict[str, Any]:
        """State that was allocated before the checks came on is copied to the new device."""
        for name, buffer in state.items():
            if (owner := getattr(buffer, "_device", self._device)) is not self._device:
                words = np.frombuffer(owner.queue.read_buffer(buffer), np.int32)
                state[name] = upload(self._device, words, Format.I32)
        return state

    def _buffers(self, program: RenderedProgram, state: Mapping[str, Any]) -> list[Any]:
        layouts = program.weight_layouts
        weights = self._weights.resident(layouts.values())
        slots = [allocate(self._device, size) for size in program.slots]

        def find(index: int, buffer: Buffer) -> Any:
            if index in layouts:
                return weights[layouts[index]]
            if buffer.slot is not None:
                return slots[buffer.slot]
            if buffer.kind is BufferKind.STATE:
                return state[buffer.name]
            return allocate(self._device, buffer.type.nbytes)

        return [find(index, buffer) for index, buffer in enumerate(program.buffers)]

    def _alone(self, shader: str, buffer: Any) -> Dispatch:
        """One thread that writes one buffer."""
        (pipeline,) = self._pipelines.built([Recipe(shader, (True,))])
        return self._dispatch(pipeline, [{"buffer": buffer}], (1, 1, 1), self._uniform())

    def _uniform(self) -> Any:
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST
        return self._device.create_buffer(size=16, usage=usage)

    def _dispatch(
        self,
        pipeline: Pipeline,
        resources: Sequence[Any],
        grid: tuple[int, int, int],
        position: Any,
    ) -> Dispatch:
        bound = enumerate([*resources, {"buffer": position}])
        entries = [{"binding": slot, "resource": resource} for slot, resource in bound]
        bind_group = self._device.create_bind_group(layout=pipeline.layout, entries=entries)
        return Dispatch(pipeline.handle, bind_group, grid)

    def _bound_ranges(self, program: RenderedProgram, launch: Launch) -> list[BoundRange]:
        """A buffer past the binding limit takes several bindings, if the adapter has enough."""
        ranges = program.bound_ranges(launch)
        limits, largest = self._device.limits, max(ranges, key=lambda bound: bound.span.stop)
        too_many = len(ranges) > limits["max-storage-buffers-per-shader-stage"]
        if too_many or largest.span.stop > limits["max-buffer-size"]:
            name, _, held, *_ = program.buffers[largest.buffer]
            raise StudioError(
                f"{name} ({held}) takes {held.nbytes >> 20} MiB, more than {self.adapter} can bind;"
                " try a smaller batch, sequence or image"
            )
        return ranges

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._library.error as error:
            raise StudioError(f"{self.adapter} refused the model: {error.message}") from error
