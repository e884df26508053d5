"""GPU timestamps, written at the ends of passes: the only place that every API allows."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import wgpu

from rlx_studio_wgpu.runtime import native
from rlx_studio_wgpu.runtime.native import Dispatch

PASSES_PER_SUBMIT = 512
"""Metal loses the device at about 1,300 passes in one submit."""

CALIBRATION_LAUNCHES = 64


class Timer:
    def __init__(self, device: Any, nanoseconds_per_tick: float, tiny: Dispatch) -> None:
        self._device = device
        self._tiny = tiny
        self._seconds_per_tick = nanoseconds_per_tick * 1e-9
        count, usage = 2 * PASSES_PER_SUBMIT, wgpu.BufferUsage
        self._queries = device.create_query_set(type="timestamp", count=count)
        self._ticks = device.create_buffer(
            size=8 * count, usage=usage.QUERY_RESOLVE | usage.COPY_SRC
        )
        self._readback = native.Readback(device, 8 * count)

    def time(self, passes: Sequence[Sequence[Dispatch]]) -> list[float] | None:
        """Seconds for each pass, or None if the driver left any timestamp unwritten."""
        ticks = np.concatenate(
            [
                self._run(passes[start : start + PASSES_PER_SUBMIT])
                for start in range(0, len(passes), PASSES_PER_SUBMIT)
            ]
        )
        starts, ends = ticks[::2], ticks[1::2]
        if not starts.all() or (ends < starts).any():
            return None
        return [float(span) * self._seconds_per_tick for span in ends - starts]

    def cost(self) -> float:
        """What a pass with timestamps adds to a launch, from one chain timed in both ways."""
        chain = [self._tiny] * CALIBRATION_LAUNCHES
        together, apart = self.time([chain]), self.time([[launch] for launch in chain])
        if together is None or apart is None:
            return 0.0
        return max(0.0, statistics.median(apart) - together[0] / len(chain))

    def _run(self, passes: Sequence[Sequence[Dispatch]]) -> Any:
        device, encoder = self._device, self._device.create_command_encoder()
        for index, dispatches in enumerate(passes):
            writes = {
                "query_set": self._queries,
                "beginning_of_pass_write_index": 2 * index,
                "end_of_pass_write_index": 2 * index + 1,
            }
            compute_pass = encoder.begin_compute_pass(timestamp_writes=writes)
            native.record(compute_pass, dispatches)
            compute_pass.end()
        device.queue.submit([encoder.finish()])
        # On Metal, timestamps that are resolved before the work is done can read as zero.
        device.queue.on_submitted_work_done_sync()
        encoder, count = device.create_command_encoder(), 2 * len(passes)
        encoder.resolve_query_set(self._queries, 0, count, self._ticks, 0)
        encoder.copy_buffer_to_buffer(self._ticks, 0, self._readback.buffer, 0, 8 * count)
        device.queue.submit([encoder.finish()])
        return np.frombuffer(self._readback.read(), np.uint64, count)
