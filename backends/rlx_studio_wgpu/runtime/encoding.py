"""Encoding a step's passes, which takes the host about as long as a decode takes the GPU.

WebGPU cannot replay commands. But they hold no input and no position, so they are encoded while
the GPU works on an earlier step.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

from rlx_studio.ir.program import Program
from rlx_studio_wgpu.runtime.commands import finish
from rlx_studio_wgpu.runtime.library import library_of
from rlx_studio_wgpu.runtime.native import Dispatch
from rlx_studio_wgpu.runtime.queues import Queue

MANY_LAUNCHES = 64
"""From this on, finishing a pass costs far more than handing it to another thread."""

CUTS = 12, 44, 132
"""Where a submit itself takes long, a pass is cut after so many launches. The GPU then starts on
each piece while the host submits the next."""

_finishers = ThreadPoolExecutor(2)


class Encoding:
    def __init__(self, queue: Queue, program: Program, dispatches: Sequence[Dispatch]) -> None:
        self._queue, self._dispatches, target = queue, dispatches, program.target
        self._batches, self._most = program.batches, target.passes_in_flight
        long = program.submits == 1 and len(dispatches) >= MANY_LAUNCHES and not target.software
        at_submit = library_of(queue.device).encodes_at_submit
        if long and at_submit:
            ends = (0, *(cut for cut in CUTS if cut < len(dispatches)), len(dispatches))
            self._batches = tuple(range(*x) for x in pairwise(ends))
        self._on_threads = long and not at_submit
        first = _finished(self._record(0))  # Here, since this is where a fault is reported.
        self._ahead = deque[Callable[[], list[Any]]]([first.copy])

    def step(self) -> Iterator[tuple[range, Any]]:
        """Each batch with its commands, which must be submitted before the next is asked for."""
        for first in range(0, len(self._batches), self._most):
            if first:
                self._queue.wait()
            ready = self._ahead and not first
            commands = self._ahead.popleft()() if ready else _finished(self._record(first))
            yield from zip(self._batches[first:], commands, strict=False)

    def encode_ahead(self) -> None:
        """Recording holds the GIL and finishing does not, so a long pass is finished on another
        thread. It is for the step after the next, which gives that thread a whole step's time."""
        if len(self._batches) > self._most // 2:  # More passes would be too many beside these.
            self._queue.wait()
        if not self._on_threads:
            self._ahead.append(_finished(self._record(0)).copy)
        while self._on_threads and len(self._ahead) < 2:
            self._ahead.append(_finishers.submit(_finished, self._record(0)).result)

    def _record(self, first: int) -> list[Any]:
        """An encoder for each of as many batches as may be in flight."""
        encoders = []
        for batch in self._batches[first : first + self._most]:
            encoders.append(self._queue.device.create_command_encoder())
            self._queue.record_pass(encoders[-1], self._dispatches[batch.start : batch.stop])
        return encoders


def _finished(encoders: Sequence[Any]) -> list[Any]:
    return [finish(encoder) for encoder in encoders]
