"""How and where a key or value cache is kept."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rlx_studio.compiler.fusion.queries import previous, source
from rlx_studio.compiler.fusion.rule import Match, Move, rule, together
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Defined
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.int8 import Dequantise, Quantise
from rlx_studio.ir.leaves import Param, Position, State
from rlx_studio.ir.primitives import Pointwise, Reshape, RowWrite
from rlx_studio.ir.types import Array
from rlx_studio.ir.weights import Literal


@dataclass(frozen=True)
class Hadamard(Defined):
    """Rotates each run of `width` values. The matrix is symmetric, and its own inverse."""

    width: int

    def define(self, *operands: Value) -> Value:
        (x,), step = operands, np.array([[1, 1], [1, -1]]) / np.sqrt(2)
        matrix: Array = np.ones((1, 1))
        while len(matrix) < self.width:
            matrix = np.kron(matrix, step)
        rotation = x.builder.add(Param(Literal.of(f"hadamard{self.width}", matrix)))
        return x.reshape(-1, self.width).matmul(rotation, name="hadamard").reshape(*x.shape)


def _is_append(graph: Graph, write: Node) -> bool:
    if not isinstance(write.op, RowWrite):
        return False
    table, _, start = (graph[operand].op for operand in write.inputs)
    return isinstance(table, State) and isinstance(start, Position)


def _kept_as(write: Value, encoder: Defined, rows: Value) -> Value:
    """The write, of rows that are already encoded, into a cache that holds that form."""
    table, _, position = write.operands
    assert isinstance(table.op, State)
    name, held = f"{table.op.name}:{encoder.label}", encoder.infer(table.type)
    encoded = write.builder.add(State(name, held, encodes=(table.op, encoder)))
    return encoded.apply(RowWrite(), rows, position)


@rule("kv_cache_quant", Move.REWRITE, RowWrite)
def kv_cache_quant(graph: Graph, write: Node) -> Match | None:
    """A block is a head's row: the last axis that the cache's reader sees."""
    if not _is_append(graph, write):
        return None
    views = (graph[x] for x in graph.readers[write.id] if isinstance(graph[x].op, Reshape))
    block = min(view.shape[-1] for view in (write, *views))
    return together([write], into=partial(_as_int8, block=block))


def _as_int8(write: Value, block: int) -> Value:
    codes = write.operands[1].apply(Quantise(block), name="quantise")
    return _kept_as(write, Quantise(block), codes).apply(Dequantise(block, write.shape[-1]))


@rule("hadamard_rotation", Move.REWRITE, Attention)
def hadamard_rotation(graph: Graph, attention: Node) -> Match | None:
    k, v = (graph[operand] for operand in attention.inputs[1:3])
    writes = [source(graph, x.id) for x in (k, v)]
    if not all(_is_append(graph, write) and len(graph.readers[write.id]) == 1 for write in writes):
        return None
    awkward = [x.shape[-1] for x in (k, v) if x.shape[-1].bit_count() > 1]
    objection = f"a head's width, {awkward[0]}, is not a power of two" if awkward else ""
    return together([*writes, attention], into=_rotated, objection=objection)


def _rotated(attention: Value) -> Value:
    def turned_cache(heads: Value) -> Value:
        write, rotation = heads, Hadamard(heads.shape[-1])
        while isinstance(write.op, Reshape):
            (write,) = write.operands
        return _kept_as(write, rotation, rotation.define(write.operands[1])).reshape(*heads.shape)

    q, k, v, *extras = attention.operands
    turned = Hadamard(q.shape[-1]).define(q)
    mixed = turned.apply(attention.op, turned_cache(k), turned_cache(v), *extras)
    return Hadamard(v.shape[-1]).define(mixed)


@rule("host_resident_kv", Move.REWRITE, State)
def host_resident_kv(graph: Graph, cache: Node) -> Match | None:
    appended = any(_is_append(graph, graph[reader]) for reader in graph.readers[cache.id])
    return together([cache], into=_on_host) if appended else None


def _on_host(cache: Value) -> Value:
    state = cache.op
    assert isinstance(state, State)
    return cache.builder.add(
        State(f"{state.name}:host", state.type, (state, Pointwise("copy")), on_host=True)
    )


@rule("cross_layer_launch", Move.MERGE, RowWrite, leftovers_only=True)
def cross_layer_launch(graph: Graph, second: Node) -> Match | None:
    """Writes at one position, with no reading of the first's table before the second."""
    first = previous(graph, second, RowWrite)
    if first is None or not _is_append(graph, first) or first.inputs[2] != second.inputs[2]:
        return None
    return (
        together([first, second]) if all(x > second.id for x in graph.readers[first.id]) else None
    )
