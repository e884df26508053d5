"""Where values are read from and written to."""

import math
from itertools import accumulate

from rlx_studio.compiler.fusion.queries import (
    also_read,
    is_output,
    only_reader,
    read_once,
    rearranged,
)
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.compiler.fusion.slicing import slice_earlier
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.int8 import Dequantise
from rlx_studio.ir.leaves import Empty, Leaf
from rlx_studio.ir.primitives import Concat, MatMul, Narrow, RowWrite, View
from rlx_studio.ir.types import DType, Type

_NOT_LAUNCHES = Leaf | View | RowWrite | Dequantise


def _is_fresh(graph: Graph, node: Node) -> bool:
    """Whether a launch makes it, for one reader."""
    return not isinstance(node.op, _NOT_LAUNCHES) and read_once(graph, node)


@rule("strided_read", Move.INLINE, Narrow)
def strided_read(graph: Graph, narrow: Node) -> Match | None:
    return None if is_output(graph, narrow) else together([narrow])


@rule("row_write", Move.MERGE, RowWrite)
def row_write(graph: Graph, write: Node) -> Match | None:
    rows = rearranged(graph, write.inputs[1])
    if isinstance(rows.op, _NOT_LAUNCHES) or not read_once(graph, graph[write.inputs[0]]):
        return None
    return together([rows, write], objection=also_read(graph, rows, write))


@rule("join_in_place", Move.REWRITE, Concat)
def join_in_place(graph: Graph, concat: Node) -> Match | None:
    """Each part becomes a row write, which `RowWrite` then moves into the part's own store."""
    parts = {rearranged(graph, operand) for operand in concat.inputs}
    reader = only_reader(graph, concat)
    if len(parts) < len(concat.inputs) or not all(_is_fresh(graph, part) for part in parts):
        return None
    if concat.part_of or (reader and isinstance(reader.op, RowWrite)):
        return None
    return together([concat], into=_written_in_place)._replace(needs=("row_write",))


def _written_in_place(concat: Value) -> Value:
    assert isinstance(concat.op, Concat)
    axis, builder = concat.op.axis, concat.builder
    outer, inner = math.prod(concat.shape[:axis]), math.prod(concat.shape[axis + 1 :])
    table = builder.add(Empty(Type((outer, concat.shape[axis], inner), concat.type.dtype)))
    starts = accumulate((part.shape[axis] for part in concat.operands), initial=0)
    for part, start in zip(concat.operands, starts, strict=False):
        span = part.reshape(outer, -1, inner)
        table = table.apply(RowWrite(), span, builder.constant(start, DType.I32))
    return table.reshape(*concat.shape)


@rule("last_layer_rows", Move.REWRITE, Narrow)
def last_layer_rows(graph: Graph, narrow: Node) -> Match | None:
    match = slice_earlier(graph, narrow)
    saves_a_matmul = any(isinstance(graph[node].op, MatMul) for node in match.nodes)
    return match if saves_a_matmul else None
