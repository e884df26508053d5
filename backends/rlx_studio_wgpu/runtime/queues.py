"""Queues: submitting work, waiting for it and reading its results, as each API needs it done."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlx_studio.errors import DeviceError
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import Array
from rlx_studio_wgpu.runtime import native
from rlx_studio_wgpu.runtime.native import Dispatch, HostBuffer

SPIN_SECONDS = 0.005
"""How long a result is polled for. A thread that blocks for it wakes about 0.1 ms late."""

METAL_SPIN_SECONDS = 0.1
METAL_NAP = 0.002
"""After that it sleeps between polls, for this share of the time that it has waited. So a time is
hardly longer for it, and a worker whose GPU never answers is idle enough to be seen to hang."""

CHECKSUM_SHADER = """@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@compute @workgroup_size(1) fn main() { words[0] += words[1]; }"""

_WORD = 4


class Queue:
    """For Vulkan and DX12, whose waits end on time, and which lose the device if work fails."""

    def __init__(self, device: Any, target: Target) -> None:
        self.device = device
        self._spin_seconds = 0 if target.software else SPIN_SECONDS
        self._foothold = HostBuffer(device, _WORD, readback=False)
        """wgpu stages each write in a block of host memory, and frees a block that falls empty.
        Without this, a large input's staging buffer could take the whole of the first block, and
        every step of every program would then allocate another, which takes 3 ms."""

    def record_pass(self, encoder: Any, dispatches: Sequence[Dispatch], **options: Any) -> None:
        native.record_pass(encoder, dispatches, **options)

    def submit(self, commands: Sequence[Any], passes: int) -> None:
        """`passes` is how many the commands hold."""
        self.device.queue.submit(commands)

    def wait(self) -> None:
        self.device.queue.on_submitted_work_done_sync()

    def flush(self) -> None:
        """Wait for the writes to buffers, which otherwise go with the next submit."""
        self.submit([], passes=0)
        self.wait()

    def confirm(self) -> None:
        """Raise unless all that was submitted has run. Every read does so too."""

    def readback(self, size: int) -> HostBuffer:
        return HostBuffer(self.device, max(size, _WORD), readback=True)

    def seal(self, encoder: Any, readback: HostBuffer) -> None:
        """Call this after the last copy into a readback."""

    def read(self, readback: HostBuffer) -> Array:
        """Wait for the submitted work. The bytes are valid until the readback is unmapped."""
        return self.map(readback)

    def map(self, buffer: HostBuffer) -> Array:
        return buffer.map(self._poll)

    def fetch(self, encoder: Any, buffer: Any, size: int, readback: HostBuffer) -> Array:
        """Submit an encoder that holds no pass, and read a buffer as that leaves it."""
        readback.unmap()
        encoder.copy_buffer_to_buffer(buffer, 0, readback.buffer, 0, size)
        self.seal(encoder, readback)
        self.submit([encoder.finish()], passes=0)
        return self.read(readback).copy()

    def _poll(self, waited: float) -> bool:
        return native.poll(self.device, block=waited >= self._spin_seconds)


class MetalQueue(Queue):
    """wgpu's blocking wait on Metal looks once a millisecond, and never ends if the system has
    killed a command buffer. So this queue only polls.

    A poll takes a killed command buffer for a finished one. So the host writes a serial number
    ahead of each submit, each pass ends by adding that to a checksum, and each readback ends with
    the checksum. It differs from the host's own sum once a write, a pass or the copy is lost.
    """

    def __init__(self, device: Any, target: Target, words: Any, add: Dispatch) -> None:
        """`add` runs `CHECKSUM_SHADER` on `words`."""
        super().__init__(device, target)
        self._words, self._add = words, add
        self._serial = self._checksum = 0
        self._receipt = self.readback(_WORD)

    def record_pass(self, encoder: Any, dispatches: Sequence[Dispatch], **options: Any) -> None:
        super().record_pass(encoder, [*dispatches, self._add], **options)

    def submit(self, commands: Sequence[Any], passes: int) -> None:
        if passes:
            self._serial = self._serial % (2**32 - 1) + 1
            self.device.queue.write_buffer(self._words, _WORD, np.array([self._serial], np.uint32))
        super().submit(commands, passes)
        self._checksum = (self._checksum + passes * self._serial) % 2**32

    def wait(self) -> None:
        start = time.perf_counter()
        while not self._poll(time.perf_counter() - start):
            pass

    def flush(self) -> None:
        encoder = self.device.create_command_encoder()
        self.record_pass(encoder, [])
        self.submit([encoder.finish()], passes=1)
        self.confirm()

    def confirm(self) -> None:
        self.fetch(self.device.create_command_encoder(), self._words, _WORD, self._receipt)

    def readback(self, size: int) -> HostBuffer:
        return super().readback(size + _WORD)

    def seal(self, encoder: Any, readback: HostBuffer) -> None:
        end = readback.buffer.size - _WORD
        encoder.copy_buffer_to_buffer(self._words, 0, readback.buffer, end, _WORD)

    def read(self, readback: HostBuffer) -> Array:
        data = super().read(readback)
        if data[-_WORD:].view(np.uint32)[0] != self._checksum:
            raise DeviceError(
                "the system dropped some of the GPU's work, as macOS does when that takes too long"
                " or memory runs out; try a smaller batch, sequence or image, or --off CudaGraphs"
            )
        return data

    def _poll(self, waited: float) -> bool:
        if waited > METAL_SPIN_SECONDS:
            time.sleep(waited * METAL_NAP)
        return native.poll(self.device, block=False)
