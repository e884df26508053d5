"""A kernel's body, built from an outline that names no layer, so that equal layers share it."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from rlx_studio.compiler.kernels.expressions import FormingError
from rlx_studio.compiler.kernels.stages import form_kernel
from rlx_studio.ir.arithmetic import Arithmetic, RoundedAttention, RoundOperand, rounded_operands
from rlx_studio.ir.composites import Attention
from rlx_studio.ir.fused import NormedMatMul
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.kernel import Binding, Kernel
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.primitives import Narrow, Pointwise, Reshape
from rlx_studio.ir.types import BufferType, Dims, Format, Type


class Outline(NamedTuple):
    """All that a body depends on, in plain tuples: every layer makes one, and few are built.

    Its values are numbered in this order: the loaded, the packed, the evaluated.
    """

    loaded: tuple[tuple[str, Dims, Format], ...]
    """A prefix for each binding's name, its shape, and its format."""
    packed: tuple[tuple[int, Type], ...]
    """Each weight's offset in the binding that they share, and its type."""
    pack_shape: Dims
    evaluated: tuple[tuple[Op, tuple[int, ...], Type], ...]
    stored: tuple[tuple[int, Format, Op | None, int | None], ...]
    """A value, its format, its rounding to f16 if any, and the table that it is written to."""
    arithmetic: Arithmetic


class _Body:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.bindings: list[Binding] = []
        self._counts = Counter[str]()
        self._rounded: dict[int, int] = {}

    def bind(self, prefix: str, held: BufferType, written: bool) -> Binding:
        self.bindings.append(Binding(f"{prefix}{self._counts[prefix]}", held, written))
        self._counts[prefix] += 1
        return self.bindings[-1]

    def load(self, binding: Binding) -> int:
        loaded = binding.type.loaded
        return self.add(Input(binding.name, loaded), (), loaded)

    def add(self, op: Op, inputs: tuple[int, ...], result: Type) -> int:
        self.nodes.append(Node(len(self.nodes), op, inputs, result))
        return len(self.nodes) - 1

    def add_in_f16(self, op: Op, inputs: tuple[int, ...], result: Type) -> int:
        """`add`, with the operands rounded if it is a product of enough rows."""
        if not (count := rounded_operands(op, [self.nodes[x].type for x in inputs], result)):
            return self.add(op, inputs, result)
        if isinstance(op, NormedMatMul):
            x, weight, gain = inputs
            inputs = x, self.add(Pointwise("mul"), (weight, gain), self.nodes[weight].type)
        op = RoundedAttention(**vars(op)) if isinstance(op, Attention) else op
        return self.add(op, (*map(self._round, inputs[:count]), *inputs[count:]), result)

    def _round(self, operand: int) -> int:
        if operand not in self._rounded:
            self._rounded[operand] = self.add(RoundOperand(), (operand,), self.nodes[operand].type)
        return self._rounded[operand]


@lru_cache(4096)
def build_kernel(outline: Outline, intermediate_bytes: int) -> Kernel | FormingError:
    """The kernel, or why there is none: a refusal is worth remembering too."""
    body, tables = _Body(), {table for *_, table in outline.stored}
    ids = [
        body.load(body.bind(prefix, BufferType(shape, format), written=number in tables))
        for number, (prefix, shape, format) in enumerate(outline.loaded)
    ]
    if outline.packed:
        whole = body.load(body.bind("w", BufferType(outline.pack_shape), written=False))
        for offset, part in outline.packed:
            span = body.add(Narrow(0, offset, part.size), (whole,), Type((part.size,)))
            ids.append(body.add(Reshape(part.shape), (span,), part))
    add = body.add if outline.arithmetic is Arithmetic.F32 else body.add_in_f16
    for op, inputs, result in outline.evaluated:
        ids.append(add(op, tuple(ids[x] for x in inputs), result))

    names, outputs = [], []
    for number, format, rounding, table in outline.stored:
        value, result = ids[number], body.nodes[ids[number]].type
        if table is None:
            names.append(body.bind("y", BufferType(result.shape, format), written=True).name)
        else:
            names.append(body.bindings[table].name)
        outputs.append(body.add(rounding, (value,), result) if rounding else value)
    graph = Graph("kernel", tuple(body.nodes), tuple(outputs), tuple(names))
    try:
        return form_kernel(graph, tuple(body.bindings), intermediate_bytes)
    except FormingError as error:
        return error.with_traceback(None)
