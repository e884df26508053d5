"""RoPE and cache classes: the rotation with what surrounds it, and how a cache is kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np

from rlx_studio.compiler.classes.patterns import after, once, projection, then, with_constant
from rlx_studio.compiler.classes.sketches import decode, gated_attention, normed_heads
from rlx_studio.compiler.fusion.exemplar import given
from rlx_studio.compiler.fusion.queries import (
    earlier,
    later,
    only_reader,
    operands,
    readers,
    rows,
    source,
    viewed,
)
from rlx_studio.compiler.fusion.recognition import recognising
from rlx_studio.compiler.fusion.rule import Match, Move, Nodes, Rule, Values, covering, together
from rlx_studio.compiler.passes.simplify import is_constant
from rlx_studio.ir.builder import Value
from rlx_studio.ir.composites import Attention, Defined, RmsNorm, Rope
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.int8 import Dequantise, Quantise
from rlx_studio.ir.leaves import Empty, Param, Position, State
from rlx_studio.ir.pattern import ANY, REST, Pattern, call, op, var
from rlx_studio.ir.primitives import Concat, MatMul, Narrow, Pointwise, Reshape, RowWrite
from rlx_studio.ir.types import Array
from rlx_studio.ir.weights import Literal

rope = recognising("rope", Rope, decode, priority=70)

_PART = op(Rope, op(Narrow, var("heads")).named("part").reshaped(), ...)
_PARTIAL_ROTATION = then(_PART, op(Concat, ANY, op(Narrow, var("heads")).reshaped()))
_PROJECTION = projection(op(MatMul).named("matmul"))


def _rotation(graph: Graph, turn: Node) -> list[Node]:
    """The rotation; if it turns only part of each head, with its slices and the concat."""
    m = _PARTIAL_ROTATION.match(graph, turn)
    return sorted(m.ops, key=lambda node: node.id) if m else [turn]


def _head_norm(graph: Graph, turn: Node) -> list[Node]:
    """The norm of each head, if nothing but the rotation reads it."""
    nodes = _rotation(graph, turn)
    norm = source(graph, nodes[0].inputs[0])
    if not isinstance(norm.op, RmsNorm) or norm.shape[-1] != nodes[-1].shape[-1]:
        return []
    return [norm] if all(reader in nodes for reader in readers(graph, norm)) else []


def _append(graph: Graph, turn: Node) -> list[Node]:
    """The cache write, and before it the concat if the rotation is only part of a cached row."""
    nodes = [only_reader(graph, _rotation(graph, turn)[-1])]
    if nodes[0] and isinstance(nodes[0].op, Concat):
        nodes.append(only_reader(graph, nodes[0]))
    if not (write := nodes[-1]) or not isinstance(write.op, RowWrite):
        return []
    joining = isinstance(graph[write.inputs[0]].op, Empty | RowWrite)
    return [] if joining else list(filter(None, nodes))


_BIASED = with_constant("add", once(op(MatMul)))


def _activations_behind(graph: Graph, node: Node) -> set[int]:
    """What the two nearest matmuls above a node read. Empty if there are none."""
    found = set[int]()
    while node.inputs and len(found) < 2:
        if isinstance(node.op, MatMul):
            found.add(node.inputs[0])
        if node.op == Pointwise("add") and not _BIASED.match(graph, node):
            break
        node = graph[min(node.inputs, key=partial(is_constant, graph))]
    return found


def _are_siblings(graph: Graph, a: Node, b: Node) -> bool:
    """Whether both come from projections of one activation, or both from none."""
    first, second = _activations_behind(graph, a), _activations_behind(graph, b)
    return first == second or not first.isdisjoint(second)


def _are_query_and_key(graph: Graph, a: Node, b: Node) -> bool:
    """Whether they rotate projections of one activation, by the same tables."""
    # Folding gives each rotation its own node for the same table, so weights compare by value.
    first, second = ([(x.op, x.inputs) for x in operands(graph, turn)[1:]] for turn in (a, b))
    return a.shape[-1] == b.shape[-1] and _are_siblings(graph, a, b) and first == second


def _neighbours(graph: Graph, node: Node, kind: type[Op]) -> Iterator[Node]:
    return chain(islice(earlier(graph, node, kind), 1), islice(later(graph, node, kind), 1))


@Rule("qk_norm_rope", Move.MERGE, op(Rope), normed_heads, priority=400)
def qk_norm_rope(graph: Graph, m: Nodes) -> Match | None:
    norm = _head_norm(graph, m.root)
    return together(norm + _rotation(graph, m.root)) if norm else None


@Rule("qk_norm_rope_kv_append", Move.MERGE, op(Rope), normed_heads, priority=410)
def qk_norm_rope_kv_append(graph: Graph, m: Nodes) -> Match | None:
    norm, write = _head_norm(graph, m.root), _append(graph, m.root)
    return together(norm + _rotation(graph, m.root) + write) if norm and write else None


_TURN = op(Rope).named("turn")
_ROTATED_ROW = op(
    RowWrite, ANY, (_TURN | op(Concat).link(operands, _TURN, "RoPE")).reshaped(), var("position")
)


@Rule("rope_kv_append", Move.MERGE, _ROTATED_ROW, decode, priority=430)
def rope_kv_append(graph: Graph, m: Nodes) -> Match | None:
    appending = _append(graph, m.turn)
    plain = m.root in appending and not _head_norm(graph, m.turn)
    return together(_rotation(graph, m.turn) + appending) if plain else None


@Rule("rope_qk_one_launch", Move.MERGE, after(op(Rope), Rope, var("query")), decode, priority=440)
def rope_qk_one_launch(graph: Graph, m: Nodes) -> Match | None:
    return together([m.query, m.root]) if _are_query_and_key(graph, m.query, m.root) else None


_BOTH_WRITES = op(RowWrite, ANY, var("values"), var("position")).link(
    partial(_neighbours, kind=RowWrite), _ROTATED_ROW.named("k_write"), "a write of rotated keys"
)


@Rule("horizontal_norm_rope_insert", Move.MERGE, _BOTH_WRITES, normed_heads, priority=420)
def horizontal_norm_rope_insert(graph: Graph, m: Nodes) -> Match | None:
    key = m.turn
    appended = _append(graph, key) == [m.k_write] and _are_siblings(graph, key, m.values)
    if appended and _head_norm(graph, key):
        for query in _neighbours(graph, key, Rope):
            if _are_query_and_key(graph, query, key):
                heads = (_head_norm(graph, x) + _rotation(graph, x) for x in (query, key))
                return together([*chain(*heads), m.k_write, m.root])
    return None


@Rule("qkv_head_epilogue", Move.MERGE, op(Rope), decode, priority=470, chains=True)
def qkv_head_epilogue(graph: Graph, m: Nodes) -> Match | None:
    heads = _head_norm(graph, m.root) + _rotation(graph, m.root)
    linear = _PROJECTION.match(graph, viewed(graph, heads[0].inputs[0]))
    return together(linear.ops + heads) if linear and rows(linear.matmul) == 1 else None


mat_mul_rope = Rule(
    "mat_mul_rope", Move.MERGE, op(Rope, once(_PROJECTION).reshaped(), ...), decode, priority=480
)

_GATE_HALF = then(
    op(Narrow, ANY.link(readers, then(op(Narrow), op(RmsNorm)), "a normed half")), call("sigmoid")
)

qk_norm_rope_gate_split = Rule(
    "qk_norm_rope_gate_split",
    Move.INLINE,
    _GATE_HALF,
    gated_attention,
    priority=10,
    site=covering("root"),
)
"""The gate's half of `[query | gate]`, left where the projection put it."""


def _appended(name: str) -> Pattern:
    """Rows that are written into a cache at the step's position."""
    table, position = op(State).named(f"{name}_table"), op(Position).named(f"{name}_position")
    return op(RowWrite, table, var(f"{name}_rows"), position)


_APPEND = _appended("new")


def _kept_as(m: Values, name: str, encoder: Defined, encoded: Value) -> Value:
    """The write, of rows that are already encoded, into a cache that holds that form."""
    table = m[f"{name}_table"]
    assert isinstance(table.op, State)
    label, held = f"{table.op.name}:{encoder.label}", encoder.infer(table.type)
    cache = table.builder.add(State(label, held, encodes=(table.op, encoder)))
    return cache.apply(RowWrite(), encoded, m[f"{name}_position"])


def _as_int8(m: Values, block: int) -> Value:
    codes = m.new_rows.apply(Quantise(block), name="quantise")
    return _kept_as(m, "new", Quantise(block), codes).apply(Dequantise(block, m.root.shape[-1]))


@Rule("kv_cache_quant", Move.REWRITE, _APPEND, decode, priority=60)
def kv_cache_quant(graph: Graph, m: Nodes) -> Match:
    """A block is a head's row: the last axis that the cache's reader sees."""
    views = (graph[x] for x in graph.readers[m.root.id] if isinstance(graph[x].op, Reshape))
    block = min(view.shape[-1] for view in (m.root, *views))
    return together(m.ops, into=partial(_as_int8, block=block))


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


def _rotated(m: Values) -> Value:
    def turned_cache(name: str) -> Value:
        rotation = Hadamard(m[name].shape[-1])
        return _kept_as(m, name, rotation, rotation.define(m[f"{name}_rows"])).reshape(
            *m[name].shape
        )

    turned = Hadamard(m.q.shape[-1]).define(m.q)
    mixed = turned.apply(m.root.op, turned_cache("k"), turned_cache("v"), *m.rest)
    return Hadamard(m.v.shape[-1]).define(mixed)


def _own_cache(name: str) -> Pattern:
    write = _appended(name).where(lambda graph, x: len(graph.readers[x.id]) == 1, "one reader")
    return write.reshaped().named(name)


@Rule(
    "hadamard_rotation",
    Move.REWRITE,
    op(Attention, var("q"), _own_cache("k"), _own_cache("v"), REST),
    decode,
    priority=50,
)
def hadamard_rotation(_: Graph, m: Nodes) -> Match:
    awkward = [x.shape[-1] for x in (m.k, m.v) if x.shape[-1].bit_count() > 1]
    reason = f"a head's width, {awkward[0]}, is not a power of two" if awkward else ""
    return together(m.ops, into=_rotated, decline_reason=reason)


def _on_host(m: Values) -> Value:
    state = m.root.op
    assert isinstance(state, State)
    on_host = State(f"{state.name}:host", state.type, (state, Pointwise("copy")), on_host=True)
    return m.root.builder.add(on_host)


def _is_appended_to(graph: Graph, cache: Node) -> bool:
    return any(_APPEND.match(graph, graph[reader]) for reader in graph.readers[cache.id])


host_resident_kv = Rule(
    "host_resident_kv",
    Move.REWRITE,
    op(State).where(_is_appended_to, "rows to be appended"),
    decode,
    priority=70,
    site=covering("root", into=_on_host),
)


@Rule(
    "cross_layer_launch",
    Move.MERGE,
    after(op(RowWrite, ANY, ANY, var("new_position")), RowWrite, _APPEND.named("first")),
    given(decode, off="row_write"),
    priority=490,
    leftovers_only=True,
)
def cross_layer_launch(graph: Graph, m: Nodes) -> Match | None:
    """Writes at one position, with no reading of the first's table before the second."""
    unread = all(x.id > m.root.id for x in readers(graph, m.first))
    return together(m.ops) if unread else None
