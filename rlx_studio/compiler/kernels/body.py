"""Cuts a set of nodes out of the graph as a body that names no layer, so equal layers share it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from rlx_studio.compiler.kernels.expressions import FormingError, LimitError
from rlx_studio.compiler.kernels.stages import form_kernel
from rlx_studio.ir.fused import RoundStored
from rlx_studio.ir.graph import Graph, Node, Op
from rlx_studio.ir.kernel import Binding, Kernel
from rlx_studio.ir.leaves import Empty, Input, Param, State
from rlx_studio.ir.primitives import Narrow, Reshape, RowWrite
from rlx_studio.ir.types import BufferType, Dims, Format, Type
from rlx_studio.ir.weights import Packed

if TYPE_CHECKING:
    from rlx_studio.compiler.kernels.dataflow import Dataflow


class Formed(NamedTuple):
    kernel: Kernel
    bound: tuple[int | Packed, ...]
    """For each binding, the node whose buffer it is, or the weights packed into it."""
    nodes: tuple[int, ...]
    """The members, and the free nodes that they read."""


_PREFIXES: dict[type[Op], str] = {Param: "w", State: "state", RowWrite: "state"}


class _Outline(NamedTuple):
    """All that a body depends on, in plain tuples: every layer makes one, and few are built.

    Its values are numbered in this order: the loaded, the packed, the evaluated.
    """

    loaded: tuple[tuple[str, Dims, Format], ...]
    """A prefix for each binding's name, its shape, and its format."""
    packed: tuple[tuple[int, Type], ...]
    """Each weight's offset in the binding that they share, and its type."""
    pack_shape: Dims
    evaluated: tuple[tuple[Op, tuple[int, ...], Type], ...]
    stored: tuple[tuple[int, Format, bool, int | None], ...]
    """A value, its format, whether it is rounded to f16, and the table that it is written to."""


def cut_kernel(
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
    outline = _Outline(
        tuple([(_PREFIXES.get(type(nodes[x].op), "x"), nodes[x].shape, format(x)) for x in loaded]),
        tuple(zip(pack.offsets, [nodes[x].type for x in packed], strict=True)) if pack else (),
        pack.shape if pack else (),
        tuple([(x.op, tuple(map(number, x.inputs)), x.type) for x in evaluated]),
        tuple([(number(x), format(x), flow.is_halved(x), written.get(x)) for x in stored]),
    )
    kernel = _kernel(outline, flow.storage.target.handover_bytes * chained)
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
    if not isinstance(
        graph[earlier].op, Empty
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
    weights = [x for x in params if flow.format(x) is Format.F32 or len(graph[x].shape) == 1]
    chosen = sorted(weights, key=lambda weight: graph[weight].type.size)[:needed]
    nbytes = sum(graph[weight].type.nbytes for weight in chosen)
    if len(chosen) < needed or nbytes > flow.storage.target.binding_bytes:
        raise LimitError(f"it would bind {bindings} buffers, and a kernel may bind {limit}")
    return chosen


class _Body:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.bindings: list[Binding] = []
        self._counts = Counter[str]()

    def bind(self, prefix: str, held: BufferType, written: bool) -> Binding:
        self.bindings.append(Binding(f"{prefix}{self._counts[prefix]}", held, written))
        self._counts[prefix] += 1
        return self.bindings[-1]

    def load(self, binding: Binding) -> int:
        loaded = binding.type.loaded
        return self.add(Input(binding.name, loaded), (), loaded)

    def add(self, op: Op, inputs: tuple[int, ...], result: Type) -> int:
        self.nodes.append(Node(len(self.nodes), op, inputs, result))
        return len(self.nodes) - 1


@lru_cache(4096)
def _kernel(outline: _Outline, handover_bytes: int) -> Kernel | FormingError:
    """The kernel, or why there is none: a refusal is worth remembering too."""
    body, tables = _Body(), {table for *_, table in outline.stored}
    ids = [
        body.load(body.bind(prefix, BufferType(shape, format), written=number in tables))
        for number, (prefix, shape, format) in enumerate(outline.loaded)
    ]
    if outline.packed:
        whole = body.load(body.bind("w", BufferType(outline.pack_shape), written=False))
        for offset, part in outline.packed:
            span = body.add(Narrow(0, offset, part.size), (whole,), Type((part.size,)))
            ids.append(body.add(Reshape(part.shape), (span,), part))
    for op, inputs, result in outline.evaluated:
        ids.append(body.add(op, tuple(ids[x] for x in inputs), result))

    names, outputs = [], []
    for number, format, halved, table in outline.stored:
        value, result = ids[number], body.nodes[ids[number]].type
        if table is None:
            names.append(body.bind("y", BufferType(result.shape, format), written=True).name)
        else:
            names.append(body.bindings[table].name)
        outputs.append(body.add(RoundStored(), (value,), result) if halved else value)
    graph = Graph("kernel", tuple(body.nodes), tuple(outputs), tuple(names))
    try:
        return form_kernel(graph, tuple(body.bindings), handover_bytes)
    except FormingError as error:
        return error.with_traceback(None)
