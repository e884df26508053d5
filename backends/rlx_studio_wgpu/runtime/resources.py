"""Resident weights and cached pipelines, which stay on the device from one program to the next."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import wgpu

from rlx_studio.ir.types import Array, BufferType, Format
from rlx_studio.ir.weight_layout import WeightLayout, padded
from rlx_studio_wgpu.runtime.queues import Queue

SPARE_WEIGHT_BYTES = 2 << 30
"""Weights that the latest program does not use are kept up to this size, for the next toggle."""

SPARE_PIPELINES = 1024
UPLOAD_BYTES_IN_FLIGHT = 128 << 20

_STORAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST

T = TypeVar("T")
R = TypeVar("R")


def allocate(device: Any, size: int) -> Any:
    return device.create_buffer(size=padded(size), usage=_STORAGE)


def write(device: Any, buffer: Any, values: Array, format: Format) -> None:
    _write_bytes(device, buffer, np.ascontiguousarray(values, format.numpy))


def upload(device: Any, values: Array, format: Format) -> Any:
    buffer = allocate(device, BufferType(values.shape, format).nbytes)
    write(device, buffer, values, format)
    return buffer


def _write_bytes(device: Any, buffer: Any, array: Array, offset: int = 0) -> None:
    data = np.ravel(array).view(np.uint8)
    device.queue.write_buffer(buffer, offset, np.pad(data, (0, 2)) if data.size % 4 else data)


class Weights:
    def __init__(self, queue: Queue) -> None:
        self._queue, self._device = queue, queue.device
        self._buffers: dict[WeightLayout, Any] = {}
        self._writing = threading.Lock()
        self._in_flight = 0

    def resident(self, wanted: Iterable[WeightLayout]) -> dict[WeightLayout, Any]:
        keys = dict.fromkeys(wanted)
        spare = [key for key in self._buffers if key not in keys]
        excess = sum(self._buffers[key].size for key in spare) - SPARE_WEIGHT_BYTES
        while excess > 0:
            excess -= self._buffers.pop(spare.pop(0)).size
        missing = [key for key in keys if key not in self._buffers]
        self._buffers.update(zip(missing, _on_threads(self._upload, missing), strict=True))
        held = {key: self._buffers.pop(key) for key in keys}
        self._buffers |= held
        return held

    def _upload(self, layout: WeightLayout) -> Any:
        with self._writing:
            buffer = allocate(self._device, layout.nbytes)
        for offset, chunk in layout.chunks():
            with self._writing:
                _write_bytes(self._device, buffer, chunk, offset)
                self._in_flight += chunk.nbytes
                if self._in_flight > UPLOAD_BYTES_IN_FLIGHT:
                    self._queue.flush()
                    self._in_flight = 0
        return buffer


def _on_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, items))


class Recipe(NamedTuple):
    source: str
    written: tuple[bool, ...]
    """For each storage binding. The uniform block comes after them."""


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


class Pipelines:
    """Cached by source, so a toggle builds only the shaders that it changed."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._built: dict[Recipe, Pipeline] = {}

    def built(self, recipes: Sequence[Recipe]) -> list[Pipeline]:
        if len(self._built) > SPARE_PIPELINES:
            self._built = {key: self._built[key] for key in self._built.keys() & set(recipes)}
        missing = [recipe for recipe in dict.fromkeys(recipes) if recipe not in self._built]
        self._built.update(zip(missing, _on_threads(self._build, missing), strict=True))
        return [self._built[recipe] for recipe in recipes]

    def _build(self, recipe: Recipe) -> Pipeline:
        device = self._device
        kinds = ["storage" if written else "read-only-storage" for written in recipe.written]
        layout = device.create_bind_group_layout(
            entries=[
                {"binding": slot, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                for slot, kind in enumerate([*kinds, "uniform"])
            ]
        )
        handle = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": device.create_shader_module(code=recipe.source)},
        )
        return Pipeline(handle, layout)
