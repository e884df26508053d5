"""Arrays for a graph's inputs. What is valid is read from the graph, so it holds for any model."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from rlx_studio.errors import StudioError, unknown
from rlx_studio.flow.weights import require_shape
from rlx_studio.ir.blocks import MultiHeadAttention
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Input
from rlx_studio.ir.primitives import Gather, Pointwise, View
from rlx_studio.ir.types import Array, DType

_CONVERSIONS = (Pointwise("to_i32"), Pointwise("to_f32"))


def examples(graph: Graph) -> dict[str, Array]:
    """Seeded arrays: ids within their tables, masks that hide nothing, and otherwise noise."""
    random = np.random.default_rng(0)

    def example(node: Node) -> Array:
        if _is_mask(graph, node):
            return np.ones(node.shape)
        if (rows := _table_rows(graph, node)) or node.dtype is not DType.F32:
            return random.integers(rows or 2, size=node.shape)
        return random.standard_normal(node.shape)

    return {name: example(node).astype(node.dtype.numpy) for name, node in _inputs(graph).items()}


def conform(graph: Graph, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays in the graph's own types. One that does not fit is refused by name."""
    nodes = _inputs(graph)
    require_names(arrays, required=nodes)
    return {name: _conform(graph, node, np.asarray(arrays[name])) for name, node in nodes.items()}


def require_names(
    given: Collection[str], required: Collection[str], optional: Collection[str] = ()
) -> None:
    known = dict.fromkeys([*required, *optional])
    for name in given:
        if name not in known:
            raise unknown("input", name, known)
    for name in required:
        if name not in given:
            raise StudioError(f"input {name!r} is missing")


def token_shape(arrays: Mapping[str, Array], optional: Collection[str]) -> tuple[int, int]:
    """The batch and sequence lengths of a text model's inputs."""
    require_names(arrays, ["input_ids"], optional)
    shape = np.shape(arrays["input_ids"])
    if len(shape) != 2 or 0 in shape:
        raise StudioError(f"input 'input_ids' has shape {list(shape)}, not [batch, tokens]")
    return shape[0], shape[1]


def _conform(graph: Graph, node: Node, array: Array) -> Array:
    what = f"input {node.name!r}"

    def require(valid: Array, needs: str) -> None:
        if not valid.all():
            raise StudioError(f"{what} holds {array[~valid][0]}, but must hold {needs}")

    require_shape(what, array.shape, node.shape)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise StudioError(f"{what} must hold real numbers, not {array.dtype}")
    numbers = array.astype(np.float64)
    whole = numbers == np.rint(numbers)
    if _is_mask(graph, node) or node.dtype is DType.BOOL:
        require(np.isin(numbers, (0, 1)), "only 0 and 1")
    elif rows := _table_rows(graph, node):
        require(whole & (numbers >= 0) & (numbers < rows), f"ids from 0 to {rows - 1}")
    elif node.dtype is DType.I32:
        require(whole & (numbers >= -(2**31)) & (numbers < 2**31), "32-bit integers")
    return np.asarray(array, node.dtype.numpy, order="C")


def _inputs(graph: Graph) -> dict[str, Node]:
    return {node.op.name: node for node in graph.nodes if isinstance(node.op, Input)}


def _last_operand_of(graph: Graph, node: Node) -> Iterator[Node]:
    """The nodes whose last operand holds this node's values, if only viewed or converted."""
    pending = {node.id}
    while pending:
        source = pending.pop()
        for reader in (graph[x] for x in graph.readers[source]):
            if isinstance(reader.op, View) or reader.op in _CONVERSIONS:
                pending.add(reader.id)
            elif reader.inputs[-1] == source:
                yield reader


def _table_rows(graph: Graph, node: Node) -> int | None:
    """The length of the shortest table that these ids look up, if they are ids."""
    lookups = (use for use in _last_operand_of(graph, node) if isinstance(use.op, Gather))
    return min((graph[lookup.inputs[0]].shape[0] for lookup in lookups), default=None)


def _is_mask(graph: Graph, node: Node) -> bool:
    ops = (use.op for use in _last_operand_of(graph, node))
    return any(isinstance(op, MultiHeadAttention) and op.core.mask == "keep" for op in ops)
