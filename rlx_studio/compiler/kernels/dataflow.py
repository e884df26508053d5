"""The fused graph as launches see it: which nodes need one, and what passes between them."""

from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

from rlx_studio.compiler.cache import GRAPH_CACHE_SIZE
from rlx_studio.compiler.kernels.body import Formed, cut_kernel
from rlx_studio.ir.fused import ExpertSum, SplitAttention
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.int8 import Dequantise
from rlx_studio.ir.leaves import Constant, Empty, Input, Leaf, Param, State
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
from rlx_studio.ir.target import Target
from rlx_studio.ir.types import DType, Format

_ADDRESSES = Leaf | View | Dequantise
_HAS_A_BUFFER = Input | State | Param | Empty | Narrow


class Storage(NamedTuple):
    """How values are held on the device."""

    target: Target
    matrices: Format = Format.F32
    halve_temporaries: bool = False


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
            self._formed[members, chained] = cut_kernel(self, members, stored, chained)
        return self._formed[members, chained]

    def format(self, node: int) -> Format:
        """How a node's buffer holds its values."""
        found = self.graph.nodes[node]
        if not isinstance(found.op, Param):
            in_f16 = self.is_halved(node) and self.storage.target.f16
            return Format.F16 if in_f16 else Format(found.dtype)
        stored, matrices = found.op.weight.format, self.storage.matrices
        narrowed = stored is Format.F32 and matrices is not Format.F32 and self._is_matrix(node)
        return matrices if narrowed else stored

    def is_halved(self, node: int) -> bool:
        return (
            self.storage.halve_temporaries
            and not isinstance(self.graph[node].op, Leaf | RowWrite | SplitAttention)
            and node not in self.results
            and node not in self._from_integers
            and not any(self._holder(x) == node for x in self.consumers[node])
        )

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


def _is_addressing(node: Node) -> bool:
    """A slice is addressing too, but only when `StridedRead` says so."""
    return isinstance(node.op, _ADDRESSES) and not isinstance(node.op, _HAS_A_BUFFER)
