"""Evaluates a graph node by node, from each op's own definition."""

from collections.abc import Generator, Mapping

import numpy as np

from rlx_studio.ir.backend import Override
from rlx_studio.ir.composites import Defined, definition
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Constant, Empty, Input, Iota, Param, Position, State
from rlx_studio.ir.primitives import Primitive
from rlx_studio.ir.types import Array, DType


def interpret(
    graph: Graph,
    arrays: Mapping[str, Array],
    position: int = 0,
    floats: type[np.floating] = np.float64,
    override: Override | None = None,
) -> dict[str, Array]:
    """A graph's outputs, given its inputs and state by name."""
    steps = interpreting(graph, arrays, position, floats, override)
    while True:
        try:
            next(steps)
        except StopIteration as end:
            outputs: dict[str, Array] = end.value
            return outputs


def interpreting(
    graph: Graph,
    arrays: Mapping[str, Array],
    position: int,
    floats: type[np.floating],
    override: Override | None,
) -> Generator[None, None, dict[str, Array]]:
    """`interpret`, with a pause after each node."""
    formats = {DType.F32: floats, DType.I32: np.int32, DType.BOOL: np.bool_}
    values: dict[int, Array] = {}

    def value(node: int) -> Array:
        """Weights are loaded for each use and never held, since float64 doubles their size."""
        op = graph[node].op
        return np.asarray(op.weight.load(), floats) if isinstance(op, Param) else values[node]

    def evaluate(node: Node) -> Array | float:
        operands = [value(operand) for operand in node.inputs]
        if override and (result := override(node.op, operands)) is not None:
            return result
        match node.op:
            case Input(name) | State(name):
                return np.reshape(arrays[name], node.shape)
            case Constant(number):
                return number
            case Empty():
                return np.zeros(node.shape)
            case Iota(length):
                return np.arange(length)
            case Position(offset):
                return position + offset
            case Primitive():
                return node.op.evaluate(*operands)
            case Defined():
                parts = definition(node.op, tuple(graph[x].type for x in node.inputs))
                named = {part.name: x for part, x in zip(parts.nodes, operands, strict=False)}
                return interpret(parts, named, position, floats, override)["result"]
        raise NotImplementedError(node.op)

    for node in graph.nodes:
        if not isinstance(node.op, Param):
            with np.errstate(all="ignore"):
                values[node.id] = np.asarray(evaluate(node), formats[node.dtype])
        for operand in node.inputs:
            if graph.readers[operand][-1] == node.id and operand not in graph.outputs:
                values.pop(operand, None)
        yield
    return {name: value(x) for name, x in zip(graph.output_names, graph.outputs, strict=True)}
