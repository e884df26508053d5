"""The jobs that run a model for its outputs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.sampling import NEXT_TOKEN
from rlx_studio.ir.types import Array
from rlx_studio.runtime.worker_state import (
    WorkerState,
    allocate_state,
    finite,
    load,
    without_overflow,
)


def describe(worker: WorkerState) -> Iterator[Adapter]:
    yield worker.adapter


def idle(worker: WorkerState) -> Iterator[None]:
    """Does nothing, but as the newest request it ends the job before it."""
    yield None


def run(
    worker: WorkerState, program: RenderedProgram, inputs: Mapping[str, Array]
) -> Iterator[dict[str, Array]]:
    executable = load(worker.device, program, allocate_state(worker.device, [program]))
    yield without_overflow(program, executable.run(inputs))


def require_same_caches(*programs: RenderedProgram) -> None:
    if len({frozenset(x.state for x in each.buffers if x.state) for each in programs}) > 1:
        raise StudioError(
            "prefill and decode must keep their caches in one form: switch both alike"
        )


def generate(
    worker: WorkerState,
    prefill: RenderedProgram,
    decode: RenderedProgram,
    prompt: Sequence[int],
    count: int,
    stop: frozenset[int],
) -> Iterator[list[int]]:
    """Both programs are loaded over the same caches. One that gives no token is read greedily."""
    require_same_caches(prefill, decode)
    state = allocate_state(worker.device, [prefill])
    executable, fed, tokens = load(worker.device, prefill, state), list(prompt), list[int]()
    while len(tokens) < count and not stop.intersection(tokens[-1:]):
        if len(tokens) == 1:
            executable = worker.device.load(decode, state)
        if len(tokens) > 1 and decode.feedback:
            outputs = executable.resume()
        else:
            position = len(prompt) + len(tokens) - len(fed)
            outputs = executable.run({"input_ids": np.array([fed], np.int32)}, position)
        drawn = finite(outputs if tokens else without_overflow(prefill, outputs)).get(NEXT_TOKEN)
        fed = [int(outputs["logits"][0, -1].argmax() if drawn is None else drawn.item())]
        tokens += fed
    yield tokens
