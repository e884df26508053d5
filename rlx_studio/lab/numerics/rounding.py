"""A program's roundings: where they are, and how the reference leaves them out or tips them."""

from collections.abc import Sequence

import numpy as np

from rlx_studio.ir.arithmetic import RoundOperand
from rlx_studio.ir.fused import RoundStored
from rlx_studio.ir.graph import Op
from rlx_studio.ir.int8 import Dequantise, Quantise
from rlx_studio.ir.primitives import Pointwise, TopK
from rlx_studio.ir.program import Buffer, Launch, Program
from rlx_studio.ir.types import Array, Format, Type
from rlx_studio.lab.numerics.error_metric import EXACT, magnitude

NEAR_TIE = EXACT / 5
"""How near to a boundary, as a fraction of its array's magnitude, a value may go either way."""

_OPERAND_TIE = 2e-6
"""The same for an operand of a product, as a fraction of the value itself. A product sums many
operands, so a wider tie would let through a kernel that rounded none of them."""


def lossy_launches(program: Program) -> list[Launch]:
    """Those that round where the model does not, or that read a weight which was rounded."""
    return [
        launch
        for launch in program.launches
        if any(_is_rounded(program.buffers[index]) for index in launch.buffers)
        or launch.kernel.rounds_operands
        or any(isinstance(node.op, Quantise | RoundStored) for node in launch.kernel.body.nodes)
    ]


def _is_rounded(buffer: Buffer) -> bool:
    weight = buffer.cut_from or buffer.weight
    return weight is not None and (weight.unrounded is not weight or _is_narrowed(buffer))


def _is_narrowed(buffer: Buffer) -> bool:
    return buffer.weight is not None and buffer.type.format not in (
        Format.F32,
        buffer.weight.format,
    )


def as_held(values: Array, buffer: Buffer) -> Array:
    """A weight's values as its buffer holds them."""
    narrowed = values.astype(buffer.type.format.numpy) if _is_narrowed(buffer) else values
    return np.asarray(narrowed, np.float64)


def rounds(op: Op) -> bool:
    """Whether it rounds, be that the profile's wish or the model's own."""
    to_nearest = isinstance(op, Pointwise) and op.function in ("round", "round_f16")
    return to_nearest or isinstance(op, Quantise | RoundOperand | RoundStored)


def tipped(way: int, op: Op, operands: Sequence[Array]) -> Array | None:
    """An override that settles every near tie upwards (1) or downwards (-1)."""
    if isinstance(op, RoundOperand):
        return op.evaluate(operands[0] + way * _OPERAND_TIE * np.abs(operands[0]))
    if isinstance(op, Pointwise) and rounds(op):
        near = EXACT if op.function == "round" else NEAR_TIE  # Codes have their block's scale.
        return op.evaluate(operands[0] + way * near * magnitude(operands[0]))
    if isinstance(op, TopK):
        (scores,) = operands
        ranks = np.argsort(np.argsort(-scores, kind="stable"), kind="stable").clip(max=op.count)
        return op.evaluate(scores + way * NEAR_TIE * magnitude(scores) * ranks)
    return None


class Unrounded:
    """An override under which the profile's roundings lose nothing.

    A block of int8 keeps its shape, so that it passes through views and caches as ever, but its
    words say where its exact values are kept: which array here, and in the last word which row.
    """

    def __init__(self) -> None:
        self._kept: list[Array] = []

    def __call__(self, op: Op, operands: Sequence[Array]) -> Array | None:
        match op:
            case RoundStored() | RoundOperand():
                return operands[0]
            case Quantise():
                return self._keep(op, operands[0])
            case Dequantise():
                return self._fetch(op, operands[0])
        return None

    def _keep(self, op: Quantise, x: Array) -> Array:
        padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % op.block)]
        self._kept.append(blocks := np.pad(x, padding).reshape(-1, op.block))
        words = np.full((len(blocks), block_words(op.block)), len(self._kept))
        words[:, -1] = np.arange(len(blocks))
        return words.reshape(*x.shape[:-1], -1)

    def _fetch(self, op: Dequantise, packed: Array) -> Array:
        words = packed.reshape(-1, block_words(op.block))
        blocks = np.zeros((len(words), op.block))
        for number in np.setdiff1d(words[:, 0], [0]):
            own = words[:, 0] == number
            blocks[own] = self._kept[number - 1][words[own, -1]]
        return blocks.reshape(*packed.shape[:-1], -1)[..., : op.width]


def block_words(block: int) -> int:
    return Quantise(block).infer(Type((1, block))).size
