"""A loaded Program. A step is a pass and a submit for each batch, which is usually just one."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from rlx_studio.ir.backend import LaunchTimes
from rlx_studio.ir.program import BufferKind, Program
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weight_layout import padded
from rlx_studio_wgpu.runtime.encoding import Encoding
from rlx_studio_wgpu.runtime.native import Dispatch, HostBuffer
from rlx_studio_wgpu.runtime.queues import Queue
from rlx_studio_wgpu.runtime.resources import write
from rlx_studio_wgpu.runtime.timer import Timer
from rlx_studio_wgpu.runtime.transfers import Readbacks, Upload


class WgpuExecutable:
    def __init__(
        self,
        queue: Queue,
        program: Program,
        buffers: Sequence[Any],
        state: Mapping[str, Any],
        position: Any,
        dispatches: Sequence[Dispatch],
        timer: Timer,
    ) -> None:
        self._queue, self._device = queue, queue.device
        self._program = program
        self._buffers = buffers
        self._position = position
        self._dispatches = dispatches
        self._timer = timer
        bound = list(zip(program.buffers, buffers, strict=True))
        self._visiting = [(x, handle, state[x.name]) for x, handle in bound if x.state and x.live]
        self._inputs = {
            x.name: Upload(queue, handle, x.type)
            for x, handle in bound
            if x.kind is BufferKind.INPUT
        }
        *offsets, size = accumulate((padded(x.type.nbytes) for x in program.outputs), initial=0)
        self._outputs = list(zip(program.outputs, offsets, strict=True))
        self._readbacks = Readbacks(queue, size)
        self._way_home = queue.readback(max((x.nbytes for *_, x in self._visiting), default=0))
        self._encoding = Encoding(queue, program, dispatches)

    def run(self, inputs: Mapping[str, Array], position: int = 0) -> dict[str, Array]:
        for name, upload in self._inputs.items():
            upload.write(inputs[name])
        write(self._device, self._position, np.array(position), Format.I32)
        return self.resume()

    def resume(self) -> dict[str, Array]:
        """The passes are submitted first, so that all else is done while the GPU works."""
        for batch, commands in self._encoding.step():
            self._submit(batch, commands)
        readback = self._readbacks.take()
        self._hand_on(readback)
        self._encoding.encode_ahead()
        data = self._readbacks.lend(readback)
        return self._program.collect(
            np.frombuffer(data, held.format.numpy, held.size, offset)
            for (_, _, held), offset in self._outputs
        )

    def time_device(self) -> float | None:
        passes = [self._dispatches[batch.start : batch.stop] for batch in self._program.batches]
        seconds = self._timer.time(passes)
        return sum(seconds) if seconds else None

    def time_launches(self) -> LaunchTimes:
        return self._timer.time_each(self._dispatches)

    def _submit(self, batch: range, commands: Any) -> None:
        """State that lives on the host visits the device for the batches that use it."""
        for buffer, handle, home in self._visiting:
            if buffer.live and buffer.live[0] == batch.start:
                write(self._device, handle, home, buffer.type.format)
        self._queue.submit([commands], passes=1)
        for buffer, handle, home in self._visiting:
            if buffer.live and buffer.live[1] == batch.stop - 1:
                encoder = self._device.create_command_encoder()
                data = self._queue.fetch(encoder, handle, home.nbytes, self._way_home)
                home.flat = np.frombuffer(data, home.dtype, home.size)

    def _hand_on(self, readback: HostBuffer) -> None:
        """The outputs go to the host, and the feedback to the next step."""
        encoder = self._device.create_command_encoder()
        copy, buffers = encoder.copy_buffer_to_buffer, self._buffers
        for (_, buffer, held), offset in self._outputs:
            copy(buffers[buffer], 0, readback.buffer, offset, padded(held.nbytes))
        for source, target in self._program.feedback:
            destination = self._position if target is None else buffers[target]
            copy(buffers[source], 0, destination, 0, self._program.buffers[source].type.nbytes)
        self._queue.seal(encoder, readback)
        self._queue.submit([encoder.finish()], passes=0)
