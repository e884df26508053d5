"""A loaded Program. A step is one pass in one submit, with its outputs read back."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from rlx_studio.ir.backend import LaunchTimes
from rlx_studio.ir.program import BufferKind, Program
from rlx_studio.ir.types import Array, DType
from rlx_studio_wgpu.runtime import native
from rlx_studio_wgpu.runtime.native import Dispatch
from rlx_studio_wgpu.runtime.resources import padded, write
from rlx_studio_wgpu.runtime.timer import Timer


class WgpuExecutable:
    def __init__(
        self,
        device: Any,
        program: Program,
        buffers: Sequence[Any],
        position: Any,
        dispatches: Sequence[Dispatch],
        timer: Timer | None,
    ) -> None:
        self._device = device
        self._program = program
        self._buffers = buffers
        self._position = position
        self._dispatches = dispatches
        self._timer = timer
        bound = zip(program.buffers, buffers, strict=True)
        self._inputs = [(x, handle) for x, handle in bound if x.kind is BufferKind.INPUT]
        *offsets, size = accumulate((padded(x.type.nbytes) for x in program.outputs), initial=0)
        self._outputs = list(zip(program.outputs, offsets, strict=True))
        self._readback = native.Readback(device, max(size, 4))
        self._encoded = self._encode()

    def run(self, inputs: Mapping[str, Array], position: int = 0) -> dict[str, Array]:
        """The commands hold no input and no position, so the next step's are encoded while the
        GPU works on this one."""
        for buffer, handle in self._inputs:
            write(self._device, handle, inputs[buffer.name], buffer.type.dtype)
        write(self._device, self._position, np.array(position), DType.I32)
        self._device.queue.submit([self._encoded])
        self._encoded = self._encode()
        data = self._readback.read()
        return self._program.collect(
            np.frombuffer(data, held.dtype.numpy, held.size, offset)
            for (_, _, held), offset in self._outputs
        )

    def time_device(self) -> float | None:
        seconds = self._timer.time([self._dispatches]) if self._timer else None
        return seconds[0] if seconds else None

    def time_launches(self) -> LaunchTimes | None:
        if self._timer and (seconds := self._timer.time([[x] for x in self._dispatches])):
            return LaunchTimes(tuple(seconds), self._timer.cost())
        return None

    def _encode(self) -> Any:
        encoder = self._device.create_command_encoder()
        compute_pass = encoder.begin_compute_pass()
        native.record(compute_pass, self._dispatches)
        compute_pass.end()
        for (_, buffer, held), offset in self._outputs:
            source = self._buffers[buffer]
            encoder.copy_buffer_to_buffer(source, 0, self._readback.buffer, offset, held.nbytes)
        return encoder.finish()
