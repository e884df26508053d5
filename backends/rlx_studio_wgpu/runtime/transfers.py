"""A step's inputs and outputs. The bus is several times as fast as one core copies memory, so
outputs are never copied on the host, and several threads copy a large input."""

import os
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from rlx_studio.ir.types import Array, BufferType
from rlx_studio.ir.weight_layout import padded
from rlx_studio_wgpu.runtime.library import library_of
from rlx_studio_wgpu.runtime.native import HostBuffer
from rlx_studio_wgpu.runtime.queues import Queue
from rlx_studio_wgpu.runtime.resources import write

BYTES_PER_THREAD = 2 << 20
"""A smaller share is copied in about the time that it takes to wake a thread."""

IDLE_READBACKS = 2

_THREADS = min(8, os.cpu_count() or 1)
_copiers = ThreadPoolExecutor(_THREADS)


class Upload:
    """The way into one input's buffer."""

    def __init__(self, queue: Queue, buffer: Any, held: BufferType) -> None:
        self._queue, self._buffer, self._held = queue, buffer, held
        self._shares = min(_THREADS, held.nbytes // BYTES_PER_THREAD)
        self._staging = None
        if self._shares > 1 and library_of(queue.device).lib:  # The public API maps only a copy.
            self._staging = HostBuffer(queue.device, padded(held.nbytes), readback=False)

    def write(self, values: Array) -> None:
        queue, held, staging = self._queue, self._held, self._staging
        if staging is None:
            write(queue.device, self._buffer, values, held.format)
            return
        mapped = np.frombuffer(queue.map(staging), held.format.numpy, held.size)
        shares = (np.array_split(x, self._shares) for x in (mapped, np.ravel(values)))
        list(_copiers.map(partial(np.copyto, casting="unsafe"), *shares))
        staging.unmap()
        encoder = queue.device.create_command_encoder()
        encoder.copy_buffer_to_buffer(staging.buffer, 0, self._buffer, 0, staging.buffer.size)
        queue.submit([encoder.finish()], passes=0)


class Readbacks:
    """Lends out the buffers that outputs arrive in. One is used again only when no array refers to
    it, so a caller that keeps a step's outputs keeps them unchanged."""

    def __init__(self, queue: Queue, size: int) -> None:
        self._queue, self._size = queue, size
        self._idle = deque([queue.readback(size)], IDLE_READBACKS)

    def take(self) -> HostBuffer:
        readback = self._idle.pop() if self._idle else self._queue.readback(self._size)
        readback.unmap()
        return readback

    def lend(self, readback: HostBuffer) -> Array:
        """Its bytes, once the submitted work is done."""
        data = self._queue.read(readback)
        weakref.finalize(data, self._idle.append, readback)
        return data
