"""A loaded Program. A step is a pass and a submit for each batch, which is usually just one."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from rlx_studio.ir.backend import LaunchTimes
from rlx_studio.ir.program import BufferKind, Program
from rlx_studio.ir.types import Array, Format
from rlx_studio.ir.weight_layout import padded
from rlx_studio_wgpu.runtime.commands import finish
from rlx_studio_wgpu.runtime.native import Dispatch
from rlx_studio_wgpu.runtime.queues import Queue
from rlx_studio_wgpu.runtime.resources import write
from rlx_studio_wgpu.runtime.timer import Timer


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
        self._inputs = [(x, handle) for x, handle in bound if x.kind is BufferKind.INPUT]
        *offsets, size = accumulate((padded(x.type.nbytes) for x in program.outputs), initial=0)
        self._outputs = list(zip(program.outputs, offsets, strict=True))
        self._readback = queue.readback(size)
        self._way_home = queue.readback(max((x.nbytes for *_, x in self._visiting), default=0))
        self._encoded = self._encode_from(0)

    def run(self, inputs: Mapping[str, Array], position: int = 0) -> dict[str, Array]:
        for buffer, handle in self._inputs:
            write(self._device, handle, inputs[buffer.name], buffer.type.format)
        write(self._device, self._position, np.array(position), Format.I32)
        return self.resume()

    def resume(self) -> dict[str, Array]:
        """The commands hold no input and no position, so the next step's are encoded while the
        GPU works on this one."""
        batches, most = self._program.batches, self._program.target.passes_in_flight
        for first in range(0, len(batches), most):
            if first:
                self._queue.wait()
            encoded = self._encode_from(first) if first else self._encoded
            for batch, commands in zip(batches[first:], encoded, strict=False):
                self._submit(batch, commands)
        if len(batches) > most // 2:  # The next step's passes would be too many beside these.
            self._queue.wait()
        self._encoded = self._encode_from(0)
        data = self._queue.read(self._readback)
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

    def _encode_from(self, first: int) -> list[Any]:
        """As many batches as may be in flight."""
        batches, encoders = self._program.batches[first:], []
        for batch in batches[: self._program.target.passes_in_flight]:
            encoders.append(self._device.create_command_encoder())
            self._queue.record_pass(encoders[-1], self._dispatches[batch.start : batch.stop])
        if len(encoders) == len(batches):
            self._hand_on(encoders[-1])
        return [finish(encoder) for encoder in encoders]

    def _hand_on(self, encoder: Any) -> None:
        """The outputs go to the host, and the feedback to the next step."""
        copy, buffers = encoder.copy_buffer_to_buffer, self._buffers
        for (_, buffer, held), offset in self._outputs:
            copy(buffers[buffer], 0, self._readback.buffer, offset, padded(held.nbytes))
        for source, target in self._program.feedback:
            destination = self._position if target is None else buffers[target]
            copy(buffers[source], 0, destination, 0, self._program.buffers[source].type.nbytes)
        self._queue.seal(encoder, self._readback)
