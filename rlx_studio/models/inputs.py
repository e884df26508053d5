"""Input arrays: seeded examples, and checks of the user's. Both follow from the graph alone."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from rlx_studio.errors import StudioError, unknown
from rlx_studio.flow.weights import require_shape
from rlx_studio.ir.blocks import MultiHeadAttention
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Constant, Input
from rlx_studio.ir.primitives import Gather, Pointwise, View
from rlx_studio.ir.types import Array, DType

_CONVERSIONS = (Pointwise("to_i32"), Pointwise("to_f32"))
_MIN_MASK_PENALTY = 1e3


def examples(graph: Graph) -> dict[str, Array]:
    """Seeded arrays: ids within their tables, masks that hide nothing, and otherwise noise."""
    random = np.random.default_rng(0)

    def example(node: Node) -> Array:
        if (shown := _value_that_shows(graph, node)) is not None:
            return np.full(node.shape, shown)
        if (rows := _table_rows(graph, node)) or node.dtype is not DType.F32:
            return random.integers(rows or 2, size=node.shape)
        return random.standard_normal(node.shape)

    return {name: example(node).astype(node.dtype.numpy) for name, node in _inputs(graph).items()}


def conform(
    graph: Graph, arrays: Mapping[str, Array], negative_ids: bool = False
) -> dict[str, Array]:
    """The arrays in the graph's own types. One that does not fit is refused by name."""
    nodes = _inputs(graph)
    require_names(arrays, required=nodes)
    return {
        name: _conform(graph, node, np.asarray(arrays[name]), negative_ids)
        for name, node in nodes.items()
    }


def id_limits(graph: Graph) -> dict[str, int]:
    """For each input that holds ids, how many rows there are to look up."""
    return {name: rows for name, x in _inputs(graph).items() if (rows := _table_rows(graph, x))}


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


def _conform(graph: Graph, node: Node, array: Array, negative_ids: bool) -> Array:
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
        least = -rows if negative_ids and numbers.min() < 0 else 0
        require(whole & (numbers >= least) & (numbers < rows), f"ids from {least} to {rows - 1}")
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


def _value_that_shows(graph: Graph, node: Node) -> int | None:
    """If this is a mask, whichever of 0 and 1 hides nothing.

    Besides attention's own, a mask is what constants turn into 0 or a huge penalty, as in
    `(1 - mask) * -1e9`. Failing that, it is a float that is named as one.
    """
    images = {node.id: np.array([0.0, 1.0])}
    for reader in graph.nodes:
        known = [images.get(x) for x in reader.inputs]
        if isinstance(reader.op, Constant):
            images[reader.id] = np.array(reader.op.value)
        elif known and known[0] is not None and isinstance(reader.op, View):
            images[reader.id] = known[0]
        elif isinstance(reader.op, Pointwise) and all(x is not None for x in known):
            with np.errstate(all="ignore"):
                image = reader.op.evaluate(
                    *(_as_operand(images[x], graph[x]) for x in reader.inputs)
                )
            penalises = reader.op.function in ("mul", "where") and image.min() < -_MIN_MASK_PENALTY
            if penalises and image.max() == 0:
                return int(image.argmax())
            images[reader.id] = image
    named = node.dtype is DType.F32 and "mask" in node.name.lower()
    return 1 if named or _is_mask(graph, node) else None


def _as_operand(values: Array, node: Node) -> Array:
    return values.astype(bool if node.dtype is DType.BOOL else node.dtype.numpy)


def _is_mask(graph: Graph, node: Node) -> bool:
    ops = (use.op for use in _last_operand_of(graph, node))
    return any(isinstance(op, MultiHeadAttention) and op.core.mask == "keep" for op in ops)
