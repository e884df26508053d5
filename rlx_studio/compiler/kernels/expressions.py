"""Scalar expressions for prologues and epilogues. Views become index arithmetic here."""

import math
from collections.abc import Callable, Mapping
from functools import reduce

from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.index import Index, Lookup
from rlx_studio.ir.kernel import Call, Coordinate, Expression, Number, StepPosition
from rlx_studio.ir.leaves import Constant, Iota, Position
from rlx_studio.ir.primitives import (
    Concat,
    DepthwiseConv1d,
    Expand,
    Gather,
    Narrow,
    Pad,
    Pointwise,
    Reshape,
    RowRead,
    Strided,
    Take,
    Transpose,
    View,
)
from rlx_studio.ir.types import Dims, DType, resized, strides

Given = Callable[[Index], Expression]

MAX_ADDRESS_TERMS = 1024
MAX_READS = 2048
"""Each transposed reshape doubles an address, and each concatenation the reads of its source."""


class FormingError(Exception):
    """These nodes cannot be one kernel."""


class LimitError(FormingError):
    """They could, but not within the target's limits."""


def broadcast_index(index: Index, shape: Dims, operand: Dims) -> Index:
    """Where an operand that broadcasts to `shape` keeps the element at `index`."""
    if operand == shape:
        return index
    padded = (1,) * (len(shape) - len(operand)) + operand
    steps = (step if n > 1 else 0 for n, step in zip(padded, strides(padded), strict=True))
    return index.restride(shape, tuple(steps))


class ExpressionReader:
    """Follows a graph back to the nodes whose elements are `given`: bindings and anchors."""

    def __init__(self, graph: Graph, given: Mapping[int, Given]) -> None:
        self.graph = graph
        self._given = given
        self._read: dict[tuple[int, Index], Expression] = {}

    def at(self, node: int, index: Index) -> Expression:
        """The element at a row-major index."""
        if (node, index) not in self._read:
            if index.size > MAX_ADDRESS_TERMS or len(self._read) > MAX_READS:
                raise LimitError("its index arithmetic would be too long for one kernel")
            given = self._given.get(node)
            self._read[node, index] = given(index) if given else self._of(self.graph[node], index)
        return self._read[node, index]

    def start(self, position: int, extent: int) -> Index:
        """A scalar node's value, as an index."""
        value = self.at(position, Index())
        if isinstance(value, Number):
            return Index(offset=min(max(int(value.value), 0), extent - 1))
        return Index.of(Lookup(value, extent))

    def _of(self, node: Node, index: Index) -> Expression:
        shapes = [self.graph[operand].shape for operand in node.inputs]
        match node.op:
            case Constant(value):
                return Number(node.dtype, value)
            case Position(offset):
                return StepPosition(DType.I32, offset)
            case Iota():
                return Coordinate(DType.I32, index)
            case Pointwise(function):
                indices = (broadcast_index(index, node.shape, shape) for shape in shapes)
                return Call(node.dtype, function, tuple(map(self.at, node.inputs, indices)))
            case Concat(axis):
                return self._concat(node, axis, index)
            case DepthwiseConv1d():
                return self._depthwise_conv(node, index)
            case Pad():
                return self._padded(node, node.op, index)
        if not isinstance(node.op, View | Gather | Take):
            raise FormingError(f"no template computes {node.op.label} here")
        return self.at(node.inputs[0], self._source_index(node, shapes[0], index))

    def _source_index(self, node: Node, source: Dims, index: Index) -> Index:
        steps = strides(source)
        match node.op:
            case Reshape():
                return index
            case Expand():
                return broadcast_index(index, node.shape, source)
            case Transpose(order):
                return index.restride(node.shape, tuple(steps[axis] for axis in order))
            case Narrow(axis, start):
                return index.restride(node.shape, steps) + start * steps[axis]
            case Strided(shape, walk, offset):
                return index.restride(shape, walk) + offset
            case RowRead(count):
                return index + self.start(node.inputs[1], source[0] - count + 1) * steps[0]
            case Take():
                taken = Lookup(self.at(node.inputs[1], index), source[-1])
                return index // node.shape[-1] * source[-1] + Index.of(taken)
            case Gather():
                which, column = index.divmod(steps[0])
                row = Lookup(self.at(node.inputs[1], which), source[0])
                return Index.of(row) * steps[0] + column
        raise NotImplementedError(node.op)

    def _depthwise_conv(self, node: Node, index: Index) -> Expression:
        (x, filters), channels = node.inputs, node.shape[2]
        first, count = (
            index.restride(node.shape, strides(self.graph[x].shape)),
            self.graph[filters].shape[1],
        )
        pairs = (
            (self.at(x, first + tap * channels), self.at(filters, index % channels * count + tap))
            for tap in range(count)
        )
        terms: list[Expression] = [Call(node.dtype, "mul", pair) for pair in pairs]
        return reduce(lambda total, term: Call(node.dtype, "add", (total, term)), terms)

    def _padded(self, node: Node, pad: Pad, index: Index) -> Expression:
        """The source is read at coordinates wrapped into its range, and kept if they were in it."""
        source = self.graph[node.inputs[0]].shape
        address, limits = Index(), list[tuple[Expression, Expression]]()
        for length, step, (before, after) in zip(
            source[::-1], strides(source)[::-1], pad.widths[::-1], strict=True
        ):
            index, along = index.divmod(before + length + after)
            address += (along + -before % length) % length * step
            own = Coordinate(DType.I32, along)
            if before > 0:
                limits.append((Number(DType.I32, before), own))
            if after > 0:
                limits.append((own, Number(DType.I32, before + length - 1)))
        value, fill = self.at(node.inputs[0], address), Number(node.dtype, pad.value)
        for limit in limits:
            value = Call(node.dtype, "where", (Call(DType.BOOL, "le", limit), value, fill))
        return value

    def _concat(self, node: Node, axis: int, index: Index) -> Expression:
        """Every part is read, at a coordinate wrapped into its range, and one is selected."""
        inner = math.prod(node.shape[axis + 1 :])
        rest, within = index.divmod(inner)
        outer, along = rest.divmod(node.shape[axis])
        chosen, start = None, 0
        for operand in node.inputs:
            length = self.graph[operand].shape[axis]
            step = strides(resized(node.shape, axis, length))[axis]
            wrapped = (along + -start % length) % length
            part = self.at(operand, (outer * length + wrapped) * step + within)
            if chosen is not None:
                bounds = Number(DType.I32, start), Coordinate(DType.I32, along)
                part = Call(node.dtype, "where", (Call(DType.BOOL, "le", bounds), part, chosen))
            chosen, start = part, start + length
        assert chosen is not None
        return chosen
