"""Graph to graph simplifications that run before fusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.int8 import Dequantise
from rlx_studio.ir.leaves import Constant, Empty, Leaf, Param
from rlx_studio.ir.primitives import (
    Concat,
    Narrow,
    Pointwise,
    Primitive,
    Reshape,
    RowWrite,
    Transpose,
    View,
)
from rlx_studio.ir.quantised import OnLoad
from rlx_studio.ir.rewrite import Rewriter, keep_only, rewrite
from rlx_studio.ir.types import Array, DType
from rlx_studio.ir.weights import Weight

_MAX_STEPS = 64
"""Of a folded weight. Hashing and loading one recurse, so what is longer runs on the device."""


@lru_cache(GRAPH_CACHE_SIZE)
def eliminate_dead_code(graph: Graph) -> Graph:
    """Drop what no output and no write to state depends on."""
    return keep_only(graph, (node.id for node in graph.nodes if isinstance(node.op, RowWrite)))


def is_constant(graph: Graph, node: int) -> bool:
    """Whether it is made of weights and constants alone, folded or not."""
    return node in _constants(graph)


@lru_cache(GRAPH_CACHE_SIZE)
def _constants(graph: Graph) -> frozenset[int]:
    found = set[int]()
    for node in graph.nodes:
        derived = isinstance(node.op, Pointwise | View) and found.issuperset(node.inputs)
        if derived or isinstance(node.op, Param | Constant):
            found.add(node.id)
    return frozenset(found)


@dataclass(frozen=True)
class Folded(Weight):
    """An op over other weights and numbers, computed on the host when a device asks for it."""

    op: Primitive
    operands: tuple[Weight | float, ...]
    steps: int
    """How many ops loading it takes."""

    def load(self) -> Array:
        values = (x.load() if isinstance(x, Weight) else x for x in self.operands)
        with np.errstate(all="ignore"):
            return self.op.evaluate(*(np.asarray(value, np.float32) for value in values))


@lru_cache(GRAPH_CACHE_SIZE)
def fold_constants(graph: Graph) -> Graph:
    """Turn ops on weights and constants alone into weights and constants."""

    def visit(new: Rewriter, node: Node, _: Sequence[int]) -> int:
        folded = _fold(node, [new.nodes[operand].op for operand in node.inputs])
        return new.keep(node._replace(op=folded, inputs=()) if folded else node)

    return rewrite(graph, visit)


def _fold(node: Node, operands: list[Op]) -> Op | None:
    op = node.op
    if not isinstance(op, Pointwise | Transpose | Reshape | Narrow | Concat) or isinstance(
        op, OnLoad
    ):
        return None
    if op == Pointwise("add") and len(node.shape) == 1 and Constant(1) in operands:
        return None  # A norm's gain of 1 + w is left for NormWeightOffset.
    if isinstance(op, Narrow) and op.axis == 0 and isinstance(operands[0], Param):
        return Param(operands[0].weight.rows(op.start, op.length))
    numbers = [np.asarray(x.value, x.dtype.numpy) for x in operands if isinstance(x, Constant)]
    weights = [x.weight for x in operands if isinstance(x, Param)]
    if isinstance(op, Reshape) and any(x.format.block.values > 1 for x in weights):
        return None  # Folding would unpack it.
    if len(numbers) == len(operands) and not node.shape:
        with np.errstate(all="ignore"):
            return Constant(np.asarray(op.evaluate(*numbers), node.dtype.numpy).item(), node.dtype)
    if not weights or len(numbers) + len(weights) < len(operands) or node.dtype is not DType.F32:
        return None
    known = (x for x in operands if isinstance(x, Param | Constant))
    values = tuple(x.weight if isinstance(x, Param) else x.value for x in known)
    name = f"{op.label}({', '.join(weight.name for weight in weights)})"
    steps = 1 + sum(x.steps for x in weights if isinstance(x, Folded))
    return Param(Folded(name, node.shape, op, values, steps)) if steps <= _MAX_STEPS else None


@lru_cache(GRAPH_CACHE_SIZE)
def store_outputs(graph: Graph) -> Graph:
    """Copy each output that no launch would otherwise write to a buffer of its own."""
    nodes, outputs = list(graph.nodes), list(graph.outputs)
    for index, output in enumerate(graph.outputs):
        source = graph[output]
        while isinstance(source.op, Reshape):
            source = graph[source.inputs[0]]
        while isinstance(source.op, RowWrite):
            source = graph[source.inputs[0]]
        if isinstance(source.op, Leaf | View | Dequantise | OnLoad) and not isinstance(
            source.op, Narrow | Empty
        ):
            outputs[index] = len(nodes)
            copy = graph[output]._replace(id=len(nodes), op=Pointwise("copy"), inputs=(output,))
            nodes.append(copy)
    if len(nodes) == len(graph.nodes):
        return graph
    return Graph(graph.name, tuple(nodes), tuple(outputs), graph.output_names)
