"""A program in float64, a launch at a time.

A rounding that lands on the other side in float32 grows through the layers after it, so a lossy
program cannot be held tightly to any reference from end to end. It is checked in two halves, in
which nothing can grow: each launch against its body, and the bodies together against the model.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from rlx_studio.ir.backend import Device, Override, reference
from rlx_studio.ir.builder import trace
from rlx_studio.ir.fused import MergeSplits, RoundStored, SplitAttention
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.int8 import Dequantise, Quantise
from rlx_studio.ir.primitives import Pointwise, RowWrite, View
from rlx_studio.ir.program import BufferKind, Launch, Output, Program
from rlx_studio.ir.rendered import RenderedProgram
from rlx_studio.ir.types import Array, DType, Type
from rlx_studio.lab.numerics.error_metric import EXACT, array_error, magnitude
from rlx_studio.lab.numerics.rounding import (
    NEAR_TIE,
    Unrounded,
    as_held,
    block_words,
    rounds,
    tipped,
)
from rlx_studio.lab.trial import Trial
from rlx_studio.runtime.worker_state import Pausing, initial_state

READBACK_BYTES = 128 << 20
"""A program's buffers are read back about this much at a time, each lot in a run of its own."""
_FLOAT32_NOISE = 1e-6
"""A few units in the last place."""


def unrounded_outputs(trial: Trial, program: Program) -> Pausing[dict[str, Array]]:
    """What the launches' bodies give with no rounding. If the compiler is right, the model's."""
    unrounded, held = Unrounded(), dict[int, Array]()

    def contents(index: int) -> Array:
        buffer = program.buffers[index]
        if index in held:
            return held[index]
        if weight := buffer.cut_from or buffer.weight:
            return weight.unrounded.load()
        if buffer.state:
            return initial_state(buffer.state, trial.state, unrounded)
        return _at_start(trial, program, index)

    for launch, bound, spent in _walk(program):
        arrays = {name: contents(index) for name, index in bound.items()}
        results = reference().evaluate(launch.kernel.body, arrays, trial.position, unrounded)
        held |= {bound[name]: values for name, values in results.items()}
        for index in spent:
            held.pop(index, None)
        yield None
    return program.collect(contents(output.buffer) for output in program.outputs)


def launch_errors(
    device: Device,
    trial: Trial,
    program: RenderedProgram,
    outputs: Mapping[str, Array],
    only: Container[Graph] | None = None,
) -> Iterator[tuple[Launch, float]]:
    """Each launch against its body, roundings and all, on the inputs that the device gave it.

    The last is also held to `outputs`, which the program gave with its temporaries shared.
    With `only`, launches of other bodies may pass unchecked.
    """
    walk, held = _walk(program), dict[int, Array]()
    writes = [
        [bound[name] for name in launch.kernel.body.output_names] for launch, bound, _ in walk
    ]
    last_writer = {index: number for number, indices in enumerate(writes) for index in indices}
    readback = _Readback(device, trial, program, list(last_writer))

    def contents(index: int) -> Array:
        return held[index] if index in held else _at_start(trial, program, index)

    for number, (launch, bound, spent) in enumerate(walk):
        body = launch.kernel.body
        got = {name: readback[bound[name]] for name in body.output_names}
        # A table is read back only when it is finished, so the rest of it is taken as found.
        unfinished = {name: x for name, x in got.items() if last_writer[bound[name]] != number}
        errors = dict.fromkeys(got, 0.0)
        if only is None or body in only or unfinished:
            arrays = {name: contents(index) for name, index in bound.items()}
            errors = _errors(body, arrays | unfinished, trial.position, got)
        for name in unfinished:
            if errors[name] > EXACT:  # These rows are written over later, so its readers check it.
                got[name] = reference().evaluate(body, arrays, trial.position)[name]
                errors[name] = 0.0
        held |= {bound[name]: values for name, values in got.items()}
        for index in spent:
            held.pop(index, None)
            readback.forget(index)
        if number == len(walk) - 1:
            apart = program.collect(contents(output.buffer) for output in program.outputs)
            errors |= {f"output {x}": array_error(outputs[x], apart[x]) for x in apart}
        yield launch, max(errors.values())


def _walk(program: Program) -> list[tuple[Launch, dict[str, int], list[int]]]:
    """Each launch with its buffers by name, and those that nothing needs after it. Launches that
    are pieces of one body count as one."""
    bodies = groupby(program.launches, lambda x: (x.kernel.body, x.nodes))
    launches = [next(pieces) for _, pieces in bodies]
    last_use = {index: number for number, x in enumerate(launches) for index in x.buffers}
    last_use |= {output.buffer: len(launches) for output in program.outputs}
    return [
        (
            launch,
            {
                x.name: index
                for x, index in zip(launch.kernel.bindings, launch.buffers, strict=True)
            },
            [index for index in launch.buffers if last_use[index] == number],
        )
        for number, launch in enumerate(launches)
    ]


def _at_start(trial: Trial, program: Program, index: int) -> Array:
    buffer = program.buffers[index]
    if weight := buffer.cut_from or buffer.weight:
        return as_held(weight.load(), buffer)
    if buffer.state:
        return initial_state(buffer.state, trial.state)
    if buffer.kind is BufferKind.INPUT:
        return trial.inputs[buffer.name]
    return np.zeros(buffer.type.shape)


class _Readback:
    """What a step leaves in each buffer that it writes, asked for in about the order written."""

    def __init__(
        self, device: Device, trial: Trial, program: RenderedProgram, written: list[int]
    ) -> None:
        self._device, self._trial, self._program = device, trial, program
        ends = np.cumsum([program.buffers[index].type.nbytes for index in written])
        self._lots = dict(zip(written, ends // READBACK_BYTES, strict=True))
        self._read: dict[int, Array] = {}

    def __getitem__(self, index: int) -> Array:
        if index not in self._read:
            lot = [x for x, number in self._lots.items() if number == self._lots[index]]
            outputs = self._trial.step(self._device, self._exposing(lot)).outputs()
            self._read |= {int(name): values for name, values in outputs.items()}
        return self._read[index]

    def forget(self, index: int) -> None:
        self._read.pop(index, None)

    def _exposing(self, indices: Sequence[int]) -> RenderedProgram:
        """The same launches, with these buffers kept apart and read back under their indices."""
        buffers, slots = list(self._program.buffers), list(self._program.slots)
        for index in indices:
            buffer = buffers[index]
            if buffer.kind is BufferKind.TEMPORARY:
                buffers[index] = buffer._replace(kind=BufferKind.OUTPUT, slot=None, live=None)
            elif buffer.slot is not None:
                buffers[index] = buffer._replace(slot=len(slots))
                slots.append(buffer.type.nbytes)
        outputs = tuple(Output(str(index), index, buffers[index].type) for index in indices)
        return replace(
            self._program, buffers=tuple(buffers), outputs=outputs, slots=tuple(slots), feedback=()
        )


def _errors(
    body: Graph, arrays: Mapping[str, Array], position: int, got: Mapping[str, Array]
) -> dict[str, float]:
    """How far each result lies outside what the body gives with its near ties tipped either way."""
    evaluate = partial(reference().evaluate, arrays=arrays, position=position)
    results = {name: body[x] for name, x in zip(body.output_names, body.outputs, strict=True)}
    ours = {name: _meaning(body, node, got[name]) for name, node in results.items()}

    def meanings(override: Override | None) -> dict[str, Array]:
        values = evaluate(body, override=override)
        return {name: _meaning(body, node, values[name]) for name, node in results.items()}

    plain = meanings(None)
    errors = {name: array_error(ours[name], plain[name]) for name in results}
    if max(errors.values()) <= NEAR_TIE:
        return errors
    versions = plain, meanings(partial(tipped, 1)), meanings(partial(tipped, -1))
    for name, node in results.items():
        terms = evaluate(_terms(body, node)).values()
        noise = _FLOAT32_NOISE * max(map(magnitude, terms), default=0)
        theirs = np.stack([version[name] for version in versions])
        errors[name] = _outside(ours[name], theirs, noise, _rounds_midway(body))
    return errors


def _outside(got: Array, versions: Array, noise: float, spreads: bool) -> float:
    if versions.dtype.kind != "f":
        return float((versions != got).all(0).any())
    low, high = versions.min(0), versions.max(0)
    with np.errstate(invalid="ignore"):
        reach = noise + magnitude(high - low) * spreads
        nearest = np.clip(got, low - reach, high + reach)
    defined = ~np.isnan(low)  # A NaN that matters reaches an output.
    return array_error(got[defined], np.where(np.isnan(got), low, nearest)[defined])


def _terms(body: Graph, result: Node) -> Graph:
    """A graph of the floats that a result is a sum of. If they cancel, their noise is left."""
    terms = {result.id}
    for node in reversed(body.nodes):
        sums = node.op in (Pointwise("add"), Pointwise("sub")) or isinstance(node.op, RoundStored)
        if node.id in terms and sums and node.dtype is DType.F32:
            terms.update(node.inputs)
    terms.remove(result.id)
    nodes = body.nodes[: max(terms, default=-1) + 1]
    return Graph(body.name, nodes, tuple(terms), tuple(map(str, terms)))


def _rounds_midway(body: Graph) -> bool:
    """Whether it computes on with what it has rounded, so that one tie can move any result."""
    rounded = set[int]()
    for node in body.nodes:
        if not (rounded.isdisjoint(node.inputs) or isinstance(node.op, View | RowWrite)):
            return True
        if rounds(node.op) or not rounded.isdisjoint(node.inputs):
            rounded.add(node.id)
    return False


def _meaning(body: Graph, node: Node, stored: Array) -> Array:
    """The values that a result stands for, where several contents stand for much the same."""
    while isinstance(node.op, View | RowWrite):
        node = body[node.inputs[isinstance(node.op, RowWrite)]]
    match node.op:
        case Quantise(block):
            words = stored.reshape(-1, block_words(block))
            return _applied(Dequantise(block, block), words, DType.I32)
        case SplitAttention():  # A span that no query can see has no weight, and any values.
            return _applied(MergeSplits(), stored.reshape(node.shape), DType.F32)
    return stored.ravel().astype(np.float64 if node.dtype is DType.F32 else np.int64)


def _applied(op: Op, x: Array, dtype: DType) -> Array:
    graph = trace(lambda value: value.apply(op), [Type(x.shape, dtype)])
    return reference().evaluate(graph, {"x0": x}, 0)["result"].ravel()
