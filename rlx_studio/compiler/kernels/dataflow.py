"""Dataflow between launches: which nodes need one, and what a kernel of them loads and stores."""

from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.kernels.body import Outline, build_kernel
from rlx_studio.compiler.kernels.expressions import FormingError, LimitError
from rlx_studio.ir.arithmetic import Arithmetic, RoundOperand, rounded_operands
from rlx_studio.ir.fused import ExpertSum, RoundStored, SplitAttention
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.int8 import Dequantise
from rlx_studio.ir.kernel import Kernel
from rlx_studio.ir.leaves import Constant, Empty, Input, Leaf, Param, State
from rlx_studio.ir.opaque import Opaque
from rlx_studio.ir.primitives import (
    ExpertMatMul,
    Gather,
    MatMul,
    Narrow,
    Pointwise,
    Reshape,
    RowWrite,
    View,
)
from rlx_studio.ir.quantised import OnLoad
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import DType, Format
from rlx_studio.ir.weights import Packed

_ADDRESSES = Leaf | View | Dequantise | OnLoad
_HAS_A_BUFFER = Input | State | Param | Empty | Narrow


class Formed(NamedTuple):
    kernel: Kernel
    bound: tuple[int | Packed, ...]
    """For each binding, the node whose buffer it is, or the weights packed into it."""
    nodes: tuple[int, ...]
    """The members, and the free nodes that they read."""


_PREFIXES: dict[type[Op], str] = {Param: "w", State: "state", RowWrite: "state"}


class Storage(NamedTuple):
    """How values are held on the device, and multiplied there."""

    target: Target
    matrices: Format = Format.F32
    halve_temporaries: bool = False
    arithmetic: Arithmetic = Arithmetic.F32


class Dataflow:
    def __init__(self, graph: Graph, inlined: dict[int, str], storage: Storage) -> None:
        self.graph = graph
        self.storage = storage
        self.inlined = inlined
        """Nodes that a class has moved into their readers' loads, with that class."""
        self.free = {node.id for node in graph.nodes if _is_addressing(node)} | inlined.keys()
        """Nodes with no buffer: every kernel that reads one evaluates it."""
        self.launching = [x.id for x in graph.nodes if x.inputs and x.id not in self.free]
        self.consumers: list[tuple[int, ...]] = [()] * len(graph.nodes)
        """For each node, the launching nodes that read it, directly or through free ones."""
        for node, readers in reversed(list(enumerate(graph.readers))):
            if not self.free.isdisjoint(readers):
                found = [self.consumers[x] if x in self.free else (x,) for x in readers]
                readers = tuple(dict.fromkeys(chain(*found))) if found[1:] else found[0]
            self.consumers[node] = readers
        self.results = tuple(self._holder(output) for output in graph.outputs)
        """For each output of the graph, the node whose buffer holds it."""
        self._formed: dict[tuple[tuple[int, ...], bool], Formed] = {}

    def form(self, members: tuple[int, ...], chained: bool) -> Formed:
        """The kernel for a set of launching nodes. Raises `FormingError` if there is none."""
        if (members, chained) not in self._formed:
            inside = set(members)
            stored = [member for member in members if self._is_stored(member, inside)]
            self._formed[members, chained] = _cut_kernel(self, members, stored, chained)
        return self._formed[members, chained]

    def format(self, node: int) -> Format:
        """How a node's buffer holds its values."""
        found = self.graph.nodes[node]
        if not isinstance(found.op, Param):
            in_f16 = self.rounding(node) and self.storage.target.f16
            return Format.F16 if in_f16 else Format(found.dtype)
        stored, matrices = found.op.weight.format, self.storage.matrices
        narrowed = stored is Format.F32 and matrices is not Format.F32 and self._is_matrix(node)
        return matrices if narrowed else stored

    def rounding(self, node: int) -> Op | None:
        """How a node is rounded to f16 as it is stored, if it is."""
        if self.storage.halve_temporaries:
            return RoundStored() if self._may_halve(node) else None
        early = self._feeds_only_matrices(node) and self._may_halve(node)
        return RoundStored(RoundOperand.function) if early else None

    def _may_halve(self, node: int) -> bool:
        return (
            not isinstance(self.graph[node].op, Leaf | RowWrite | SplitAttention | Opaque)
            and node not in self.results
            and node not in self._from_integers
            and not any(self._holder(x) == node for x in self.consumers[node])
        )

    def _feeds_only_matrices(self, node: int) -> bool:
        """Whether every reader rounds it to f16 anyway, so that storing it so loses nothing."""
        if self.storage.arithmetic is Arithmetic.F32 or not self.storage.target.matrix:
            return False

        def rounds(reader: Node) -> bool:
            if isinstance(reader.op, View) and reader.id in self.free:
                return reader.id not in self.graph.outputs and self._feeds_only_matrices(reader.id)
            operands = [self.graph[x].type for x in reader.inputs]
            return node not in reader.inputs[rounded_operands(reader.op, operands, reader.type) :]

        return all(rounds(self.graph[reader]) for reader in self.graph.readers[node])

    @cached_property
    def _from_integers(self) -> set[int]:
        """Integers, and the floats that are made of them alone, such as counts and positions."""
        found = set[int]()
        for node in self.graph.nodes:
            derived = found.issuperset(node.inputs) and not isinstance(node.op, Leaf | Dequantise)
            if derived or node.dtype is not DType.F32 or isinstance(node.op, Constant):
                found.add(node.id)
        return found

    def _is_matrix(self, param: int) -> bool:
        readers = [self.graph[consumer].op for consumer in self.consumers[param]]
        multiplied = all(
            isinstance(op, MatMul | ExpertMatMul | ExpertSum | Gather) for op in readers
        )
        integers = any(self.graph[x].op == Pointwise("to_i32") for x in self.graph.readers[param])
        return len(self.graph[param].shape) > 1 and multiplied and not integers

    def _is_stored(self, member: int, members: set[int]) -> bool:
        consumers = self.consumers[member]
        read_outside = not (consumers and members.issuperset(consumers))
        return read_outside or member in self.results or isinstance(self.graph[member].op, RowWrite)

    def _holder(self, node: int) -> int:
        found = self.graph[node]
        return self._holder(found.inputs[0]) if isinstance(found.op, Reshape | RowWrite) else node


@lru_cache(GRAPH_CACHE_SIZE)
def dataflow(graph: Graph, inlined: frozenset[tuple[int, str]], storage: Storage) -> Dataflow:
    return Dataflow(graph, dict(inlined), storage)


def _cut_kernel(
    flow: Dataflow, members: tuple[int, ...], stored: list[int], chained: bool
) -> Formed:
    graph, nodes, format = flow.graph, flow.graph.nodes, flow.format
    inside, outside = _closure(flow, members)
    tables = {x: _table(graph, x, inside) for x in stored if isinstance(nodes[x].op, RowWrite)}
    packed = _to_pack(flow, outside, len(outside) + len(stored) - len(tables))
    loaded = [x for x in outside if x not in packed]
    weights = [op.weight for x in packed if isinstance(op := nodes[x].op, Param)]
    pack = Packed.of(tuple(weights)) if packed else None

    number = {node: place for place, node in enumerate(loaded + packed + inside)}.__getitem__
    written = {write: number(table) for write, table in tables.items()}
    evaluated = [nodes[x] for x in inside]
    outline = Outline(
        tuple([(_PREFIXES.get(type(nodes[x].op), "x"), nodes[x].shape, format(x)) for x in loaded]),
        tuple(zip(pack.offsets, [nodes[x].type for x in packed], strict=True)) if pack else (),
        pack.shape if pack else (),
        tuple([(x.op, tuple(map(number, x.inputs)), x.type) for x in evaluated]),
        tuple([(number(x), format(x), flow.rounding(x), written.get(x)) for x in stored]),
        flow.storage.arithmetic,
    )
    kernel = build_kernel(outline, flow.storage.target.intermediate_bytes if chained else 0)
    if isinstance(kernel, FormingError):
        raise type(kernel)(*kernel.args)
    bound = (*loaded, *([pack] if pack else ()), *[x for x in stored if x not in tables])
    return Formed(kernel, bound, tuple([x.id for x in evaluated if x.inputs]))


def _closure(flow: Dataflow, members: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The nodes that the kernel evaluates, and those that it loads, in the order first read."""
    nodes, inside = flow.graph.nodes, set(members)
    outside: dict[int, None] = {}

    def visit(node: int) -> None:
        for operand in nodes[node].inputs:
            if operand in flow.free and operand not in inside:
                inside.add(operand)
                visit(operand)
            elif operand not in inside:
                outside[operand] = None

    for member in members:
        visit(member)
    return sorted(inside), list(outside)


def _table(graph: Graph, write: int, inside: list[int]) -> int:
    """The version of its table that a write starts from, outside the kernel."""
    table = graph[write].inputs[0]
    if sum(table in graph[node].inputs for node in inside) > 1:
        raise FormingError("it would overwrite a table that it also reads")
    if table not in inside:
        return table
    earlier = _table(graph, table, inside) if isinstance(graph[table].op, RowWrite) else table
    # Only an empty table's spans are known not to overlap.
    if not isinstance(graph[earlier].op, Empty):
        raise FormingError("it would overwrite a table that it also makes")
    return earlier


def _to_pack(flow: Dataflow, outside: list[int], bindings: int) -> list[int]:
    """The smallest weights that must share a buffer for the kernel to fit the target."""
    limit = flow.storage.target.storage_buffers
    if bindings <= limit:
        return []
    graph, needed = flow.graph, bindings - limit + 1
    params = (x for x in outside if isinstance(graph[x].op, Param))
    weights = [x for x in params if flow.format(x) is Format.F32 or len(graph[x].shape) == 1]
    chosen = sorted(weights, key=lambda weight: graph[weight].type.size)[:needed]
    nbytes = sum(graph[weight].type.nbytes for weight in chosen)
    if len(chosen) < needed or nbytes > flow.storage.target.binding_bytes:
        raise LimitError(f"it would bind {bindings} buffers, and a kernel may bind {limit}")
    return chosen


def _is_addressing(node: Node) -> bool:
    """A slice is addressing too, but only when `StridedRead` says so."""
    return isinstance(node.op, _ADDRESSES) and not isinstance(node.op, _HAS_A_BUFFER)
