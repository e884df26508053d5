"""The jobs that run a model for its outputs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rlx_studio.ir.backend import Adapter, Device
from rlx_studio.ir.program import BufferKind, Program
from rlx_studio.ir.types import Array
from rlx_studio.lab.bench import Bench, finite, load


def describe(bench: Bench) -> Iterator[Adapter]:
    yield bench.device.adapter


def run(bench: Bench, program: Program, inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    yield load(bench.device, program, _empty_state(bench.device, program)).run(inputs)


def generate(
    bench: Bench,
    prefill: Program,
    decode: Program,
    prompt: Sequence[int],
    count: int,
    stop: frozenset[int],
) -> Iterator[list[int]]:
    """Greedy tokens. Both programs are loaded over the same caches."""
    state = _empty_state(bench.device, prefill)
    executable, fed, tokens = load(bench.device, prefill, state), list(prompt), list[int]()
    while len(tokens) < count and not stop.intersection(tokens[-1:]):
        if len(tokens) == 1:
            executable = bench.device.load(decode, state)
        position = len(prompt) + len(tokens) - len(fed)
        outputs = finite(executable.run({"input_ids": np.array([fed], np.int32)}, position))
        fed = [int(outputs["logits"][0, -1].argmax())]
        tokens += fed
    yield tokens


def _empty_state(device: Device, program: Program) -> object:
    states = (buffer for buffer in program.buffers if buffer.kind is BufferKind.STATE)
    return device.allocate_state({x.name: np.zeros(x.type.shape, np.float32) for x in states})
