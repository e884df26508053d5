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
from rlx_studio_wgpu.runtime.queues import Queue

MAX_QUERIES = 4096
CALIBRATION_LAUNCHES = 64
HOST_REPEATS = 16
"""A GPU's kernel can take far less than a submit does, so the host times this many at once."""
LONG_LAUNCH_S = 0.002
"""One that takes longer is not repeated: it needs no help, and a watchdog might end so many."""


class Timer:
    def __init__(self, queue: Queue, target: Target, tiny: Dispatch) -> None:
        self._queue = queue
        self._tiny = tiny
        self._repeats = 1 if target.software else HOST_REPEATS
        period = target.timestamps and native.nanoseconds_per_tick(queue.device)
        self._stamps = _Timestamps(queue, period, target) if period else None

    def time(self, passes: Sequence[Sequence[Dispatch]]) -> list[float] | None:
        """Seconds for each pass on the device's clock, or None if that gave no sound reading."""
        return self._stamps.time(passes) if self._stamps else None

    def time_each(self, launches: Sequence[Dispatch]) -> LaunchTimes:
        if seconds := self.time([[launch] for launch in launches]):
            return LaunchTimes(tuple(seconds), self._cost())
        idle = statistics.median(self._on_host([]) for _ in range(5))
        cost = idle / self._repeats
        seconds = [self._beyond(idle, launch) + cost for launch in launches]
        self._queue.confirm()
        return LaunchTimes(tuple(seconds), cost, host_clock=True)

    def _cost(self) -> float:
        """What a pass with timestamps adds to a launch, from one chain timed in both ways."""
        chain = [self._tiny] * CALIBRATION_LAUNCHES
        together, apart = self.time([chain]), self.time([[launch] for launch in chain])
        if together is None or apart is None:
            return 0.0
        return max(0.0, statistics.median(apart) - together[0] / len(chain))

    def _beyond(self, idle: float, launch: Dispatch) -> float:
        """What a launch adds to the wall time of an empty submit."""
        once = self._on_host([launch]) - idle
        if self._repeats == 1 or once > LONG_LAUNCH_S:
            return once
        return (self._on_host([launch] * self._repeats) - idle) / self._repeats

    def _on_host(self, dispatches: Sequence[Dispatch]) -> float:
        """The wall time of a submit."""
        encoder = self._queue.device.create_command_encoder()
        self._queue.record_pass(encoder, dispatches)
        commands, start = encoder.finish(), time.perf_counter()
        self._queue.submit([commands], passes=1)
        self._queue.wait()
        return time.perf_counter() - start


class _Timestamps:
    """They are written at the ends of passes: the only place that every API allows."""

    def __init__(self, queue: Queue, nanoseconds_per_tick: float, target: Target) -> None:
        self._queue, device = queue, queue.device
        self._seconds_per_tick = nanoseconds_per_tick * 1e-9
        self._most_passes = min(target.passes_in_flight, MAX_QUERIES // 2)
        # wgpu pools its encoders, and on lavapipe each keeps 0.3 MB for every pass it ever held.
        self._encoder_per_pass = target.software
        count, usage = 2 * self._most_passes, wgpu.BufferUsage
        self._queries = device.create_query_set(type="timestamp", count=count)
        self._ticks = device.create_buffer(
            size=8 * count, usage=usage.QUERY_RESOLVE | usage.COPY_SRC
        )
        self._readback = queue.readback(8 * count)

    def time(self, passes: Sequence[Sequence[Dispatch]]) -> list[float] | None:
        firsts = range(0, len(passes), self._most_passes)
        ticks = np.concatenate([self._run(passes[x : x + self._most_passes]) for x in firsts])
        starts, ends = ticks[::2], ticks[1::2]
        if not starts.all() or (ends < starts).any() or (ends == starts).all():
            return None
        return [float(span) * self._seconds_per_tick for span in ends - starts]

    def _run(self, passes: Sequence[Sequence[Dispatch]]) -> Any:
        queue, device, encoders = self._queue, self._queue.device, list[Any]()
        for index, dispatches in enumerate(passes):
            if self._encoder_per_pass or not encoders:
                encoders.append(device.create_command_encoder())
            writes = {
                "query_set": self._queries,
                "beginning_of_pass_write_index": 2 * index,
                "end_of_pass_write_index": 2 * index + 1,
            }
            queue.record_pass(encoders[-1], dispatches, timestamp_writes=writes)
        queue.submit([encoder.finish() for encoder in encoders], len(passes))
        # On Metal, timestamps that are resolved before the work is done can read as zero.
        queue.wait()
        encoder, count = device.create_command_encoder(), 2 * len(passes)
        encoder.resolve_query_set(self._queries, 0, count, self._ticks, 0)
        ticks = queue.fetch(encoder, self._ticks, 8 * count, self._readback)
        return np.frombuffer(ticks, np.uint64, count)
