"""Cuts a set of nodes out of the graph as a body that names no layer, so equal layers share it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from rlx_studio.compiler.kernels.expressions import FormingError, LimitError
from rlx_studio.compiler.kernels.stages import form_kernel
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.kernel import Binding, Kernel
from rlx_studio.ir.leaves import Blank, Input, Param, State
from rlx_studio.ir.primitives import Narrow, Pointwise, Reshape, RowWrite
from rlx_studio.ir.types import DType, Type
from rlx_studio.ir.weights import Packed

if TYPE_CHECKING:
    from rlx_studio.compiler.kernels.dataflow import Dataflow


class Formed(NamedTuple):
    kernel: Kernel
    bound: tuple[int | Packed, ...]
    """For each binding, the node whose buffer it is, or the weights packed into it."""
    nodes: tuple[int, ...]
    """The members, and the free nodes that they read."""


def cut_kernel(
    flow: Dataflow, members: tuple[int, ...], stored: list[int], chained: bool
) -> Formed:
    graph, body = flow.graph, _Body()
    inside, outside = _closure(flow, members)
    tables = {x: _table(graph, x, inside) for x in stored if isinstance(graph[x].op, RowWrite)}
    packed = _to_pack(flow, outside, len(outside) + len(stored) - len(tables))

    ids = {}
    for node in (graph[x] for x in outside if x not in packed):
        prefix = {Param: "w", State: "state", RowWrite: "state"}.get(type(node.op), "x")
        held = Type(node.shape, flow.format(node.id))
        ids[node.id] = body.load(body.bind(prefix, held, node.id, node.id in tables.values()))
    if packed:
        pack = Packed.of(tuple(op.weight for x in packed if isinstance(op := graph[x].op, Param)))
        whole = body.load(body.bind("w", Type(pack.shape), pack, written=False))
        for node, offset in zip(map(graph.__getitem__, packed), pack.offsets, strict=True):
            span = body.add(Narrow(0, offset, node.type.size), (whole,), Type((node.type.size,)))
            ids[node.id] = body.add(Reshape(node.shape), (span,), node.type)
    for node in map(graph.__getitem__, inside):
        ids[node.id] = body.add(node.op, tuple(ids[x] for x in node.inputs), node.type)

    outputs = []
    for node in map(graph.__getitem__, stored):
        value = ids[node.id]
        if isinstance(node.op, RowWrite):
            binding = body.bindings[body.bound.index(tables[node.id])]
        else:
            binding = body.bind("y", Type(node.shape, flow.format(node.id)), node.id, written=True)
        if flow.is_halved(node.id):
            value = body.add(Pointwise("round_f16"), (value,), node.type)
        outputs.append((binding.name, value))
    room = flow.storage.target.handover_bytes * chained
    kernel = _kernel(tuple(body.nodes), tuple(outputs), tuple(body.bindings), room)
    if isinstance(kernel, FormingError):
        raise type(kernel)(*kernel.args)
    return Formed(kernel, tuple(body.bound), tuple(x for x in inside if graph[x].inputs))


def _closure(flow: Dataflow, members: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """The nodes that the kernel evaluates, and those that it loads, in the order first read."""
    inside, outside = set(members), dict[int, None]()

    def visit(node: int) -> None:
        for operand in flow.graph[node].inputs:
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
    if not isinstance(
        graph[earlier].op, Blank
    ):  # Only a blank table's spans are known to be apart.
        raise FormingError("it would overwrite a table that it also makes")
    return earlier


def _to_pack(flow: Dataflow, outside: list[int], bindings: int) -> list[int]:
    """The smallest weights that must share a buffer for the kernel to fit the target."""
    limit = flow.storage.target.storage_buffers
    if bindings <= limit:
        return []
    graph, needed = flow.graph, bindings - limit + 1
    params = (x for x in outside if isinstance(graph[x].op, Param))
    weights = [x for x in params if flow.format(x) is DType.F32 or len(graph[x].shape) == 1]
    chosen = sorted(weights, key=lambda weight: graph[weight].type.size)[:needed]
    nbytes = sum(graph[weight].type.nbytes for weight in chosen)
    if len(chosen) < needed or nbytes > flow.storage.target.binding_bytes:
        raise LimitError(f"it would bind {bindings} buffers, and a kernel may bind {limit}")
    return chosen


class _Body:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.bindings: list[Binding] = []
        self.bound: list[int | Packed] = []
        self._counts = Counter[str]()

    def bind(self, prefix: str, held: Type, source: int | Packed, written: bool) -> Binding:
        self.bindings.append(Binding(f"{prefix}{self._counts[prefix]}", held, written))
        self.bound.append(source)
        self._counts[prefix] += 1
        return self.bindings[-1]

    def load(self, binding: Binding) -> int:
        loaded = Type(binding.type.shape, binding.type.dtype.computed)
        return self.add(Input(binding.name, loaded), (), loaded)

    def add(self, op: Op, inputs: tuple[int, ...], result: Type) -> int:
        self.nodes.append(Node(len(self.nodes), op, inputs, result))
        return len(self.nodes) - 1


@lru_cache(4096)
def _kernel(
    nodes: tuple[Node, ...],
    outputs: tuple[tuple[str, int], ...],
    bindings: tuple[Binding, ...],
    handover_bytes: int,
) -> Kernel | FormingError:
    """The kernel, or why there is none: a refusal is worth remembering too."""
    names, ids = zip(*outputs, strict=True)
    try:
        return form_kernel(Graph("kernel", nodes, ids, names), bindings, handover_bytes)
    except FormingError as error:
        return error.with_traceback(None)
