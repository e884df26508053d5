"""Two clocks for work on the device: its own timestamps, and the host's where those fail."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import wgpu

from rlx_studio.ir.backend import LaunchTimes
from rlx_studio.ir.target import Target
from rlx_studio_wgpu.runtime import native
from rlx_studio_wgpu.runtime.native import Dispatch

MOST_QUERIES = 4096
CALIBRATION_LAUNCHES = 64
HOST_REPEATS = 16
"""A GPU's kernel can take far less than a submit does, so the host times this many at once."""


class Timer:
    def __init__(self, device: Any, target: Target, tiny: Dispatch) -> None:
        self._device = device
        self._tiny = tiny
        self._repeats = 1 if target.software else HOST_REPEATS
        period = target.timestamps and native.nanoseconds_per_tick(device)
        self._stamps = _Timestamps(device, period, target) if period else None

    def time(self, passes: Sequence[Sequence[Dispatch]]) -> list[float] | None:
        """Seconds for each pass on the device's clock, or None if that gave no sound reading."""
        return self._stamps.time(passes) if self._stamps else None

    def time_each(self, launches: Sequence[Dispatch]) -> LaunchTimes:
        if seconds := self.time([[launch] for launch in launches]):
            return LaunchTimes(tuple(seconds), self._cost())
        idle = statistics.median(self._on_host([]) for _ in range(5))
        seconds = [self._on_host([launch] * self._repeats) for launch in launches]
        return LaunchTimes(tuple(seconds), idle, host_clock=True)

    def _cost(self) -> float:
        """What a pass with timestamps adds to a launch, from one chain timed in both ways."""
        chain = [self._tiny] * CALIBRATION_LAUNCHES
        together, apart = self.time([chain]), self.time([[launch] for launch in chain])
        if together is None or apart is None:
            return 0.0
        return max(0.0, statistics.median(apart) - together[0] / len(chain))

    def _on_host(self, dispatches: Sequence[Dispatch]) -> float:
        """One repeat's share of the wall time of a submit."""
        encoder = self._device.create_command_encoder()
        native.record_pass(encoder, dispatches)
        commands, start = encoder.finish(), time.perf_counter()
        self._device.queue.submit([commands])
        self._device.queue.on_submitted_work_done_sync()
        return (time.perf_counter() - start) / self._repeats


class _Timestamps:
    """They are written at the ends of passes: the only place that every API allows."""

    def __init__(self, device: Any, nanoseconds_per_tick: float, target: Target) -> None:
        self._device = device
        self._seconds_per_tick = nanoseconds_per_tick * 1e-9
        self._most_passes = min(target.passes_in_flight, MOST_QUERIES // 2)
        # wgpu pools its encoders, and on lavapipe each keeps 0.3 MB for every pass it ever held.
        self._encoder_per_pass = target.software
        count, usage = 2 * self._most_passes, wgpu.BufferUsage
        self._queries = device.create_query_set(type="timestamp", count=count)
        self._ticks = device.create_buffer(
            size=8 * count, usage=usage.QUERY_RESOLVE | usage.COPY_SRC
        )
        self._readback = native.Readback(device, 8 * count)

    def time(self, passes: Sequence[Sequence[Dispatch]]) -> list[float] | None:
        firsts = range(0, len(passes), self._most_passes)
        ticks = np.concatenate([self._run(passes[x : x + self._most_passes]) for x in firsts])
        starts, ends = ticks[::2], ticks[1::2]
        if not starts.all() or (ends < starts).any() or (ends == starts).all():
            return None
        return [float(span) * self._seconds_per_tick for span in ends - starts]

    def _run(self, passes: Sequence[Sequence[Dispatch]]) -> Any:
        device, encoders = self._device, list[Any]()
        for index, dispatches in enumerate(passes):
            if self._encoder_per_pass or not encoders:
                encoders.append(device.create_command_encoder())
            writes = {
                "query_set": self._queries,
                "beginning_of_pass_write_index": 2 * index,
                "end_of_pass_write_index": 2 * index + 1,
            }
            native.record_pass(encoders[-1], dispatches, timestamp_writes=writes)
        device.queue.submit([encoder.finish() for encoder in encoders])
        # On Metal, timestamps that are resolved before the work is done can read as zero.
        device.queue.on_submitted_work_done_sync()
        encoder, count = device.create_command_encoder(), 2 * len(passes)
        encoder.resolve_query_set(self._queries, 0, count, self._ticks, 0)
        encoder.copy_buffer_to_buffer(self._ticks, 0, self._readback.buffer, 0, 8 * count)
        device.queue.submit([encoder.finish()])
        return np.frombuffer(self._readback.read(), np.uint64, count)
