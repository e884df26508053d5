"""Moves a slice up through the ops that treat each row alone, so the other rows are never made."""

import heapq
import math
from dataclasses import replace

from rlx_studio.compiler.fusion.rule import Match
from rlx_studio.ir.builder import Builder, Value
from rlx_studio.ir.composites import Attention, LayerNorm, RmsNorm, Softmax
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.int8 import Dequantise, Quantise
from rlx_studio.ir.leaves import Constant, Position
from rlx_studio.ir.primitives import (
    ExpertMatMul,
    MatMul,
    Narrow,
    Pointwise,
    Reduce,
    Reshape,
    Take,
    TopK,
    Transpose,
)
from rlx_studio.ir.types import resized

Axes = tuple[int | None, ...]
"""For each operand, the axis to slice, or None if all of it is needed."""


def slice_earlier(graph: Graph, narrow: Node) -> Match:
    assert isinstance(narrow.op, Narrow)
    moved = _movable(graph, narrow, narrow.op.axis)
    nodes = tuple(sorted(moved))
    operands = tuple({x: None for node in nodes for x in graph[node].inputs if x not in moved})
    start, length = narrow.op.start, narrow.op.length

    builder = Builder()
    values = {operand: builder.input("", graph[operand].type) for operand in operands}
    slices: dict[tuple[int, int], Value] = {}

    def sliced(operand: int, axis: int | None) -> Value:
        if axis is None or operand in moved:
            return values[operand]
        if (operand, axis) not in slices:
            slices[operand, axis] = values[operand].narrow(axis, start, length)
        return slices[operand, axis]

    for index, node in enumerate(map(graph.__getitem__, nodes)):
        first_new, (axis, axes) = len(builder.nodes), moved[node.id]
        op, inputs = node.op, list(map(sliced, node.inputs, axes))
        if isinstance(op, Reshape):
            op = Reshape(resized(op.shape, axis, length))
        if isinstance(op, Attention) and op.causal:
            inputs[3] = builder.add(_later(graph[node.inputs[3]].op, start))
        values[node.id] = inputs[0] if node is narrow else builder.add(op, *inputs)
        for part in builder.nodes[first_new:]:
            builder.nodes[part.id] = part._replace(origin=(index,))
    return Match(nodes, operands, builder.finish({"result": values[narrow.id]}))


def _movable(graph: Graph, narrow: Node, axis: int) -> dict[int, tuple[int, Axes]]:
    """The nodes of which every reader wants only the slice, each with its own and its operands'
    axes."""
    moved: dict[int, tuple[int, Axes]] = {narrow.id: (axis, (axis,))}
    pending = [-narrow.inputs[0]]
    while pending:
        node = graph[-heapq.heappop(pending)]
        readers = graph.readers[node.id]
        if node.id in moved or node.id in graph.outputs or not moved.keys() >= set(readers):
            continue
        wanted = {
            wants
            for reader in readers
            for operand, wants in zip(graph[reader].inputs, moved[reader][1], strict=True)
            if operand == node.id
        }
        own = wanted.pop()
        if own is not None and not wanted and (axes := _operand_axes(graph, node, own)):
            moved[node.id] = own, axes
            for operand in node.inputs:
                heapq.heappush(pending, -operand)
    return moved


def _operand_axes(graph: Graph, node: Node, axis: int) -> Axes | None:
    """None if the op mixes values along this axis, or it is a row's own axis."""
    shapes = [graph[operand].shape for operand in node.inputs]
    from_end = len(node.shape) - axis
    if from_end == 1:
        return None

    def aligned(operand: int) -> int | None:
        own = len(shapes[operand]) - from_end
        return own if own >= 0 and shapes[operand][own] == node.shape[axis] else None

    match node.op:
        case (
            Pointwise() | Reduce() | RmsNorm() | LayerNorm() | Softmax() | Quantise() | Dequantise()
        ):
            return tuple(map(aligned, range(len(shapes))))
        case TopK() | Take():
            return (axis,) * len(shapes)
        case ExpertMatMul() if axis == 0:
            return aligned(0), None, 0 if shapes[2][0] == node.shape[0] else None
        case MatMul():
            return aligned(0), None if from_end == 2 else aligned(1)
        case Transpose(order):
            return (order[axis],)
        case Reshape():
            before, (shape,) = math.prod(node.shape[:axis]), shapes
            for own, length in enumerate(shape):
                if math.prod(shape[:own]) == before and length == node.shape[axis]:
                    return (own,)
        case Attention(causal=causal, mask=mask) if axis == 1:
            if not causal or isinstance(graph[node.inputs[3]].op, Position | Constant):
                whole = (None,) * (len(shapes) - 2)
                return 1, *whole, 2 if mask == "bias" else None
    return None


def _later(position: Op, rows: int) -> Op:
    if isinstance(position, Constant):
        return replace(position, value=position.value + rows)
    assert isinstance(position, Position)
    return Position(position.offset + rows)
