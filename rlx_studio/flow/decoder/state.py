"""KV caches and other state that a layer keeps from one step to the next."""

from rlx_studio.flow.emit import Emit
from rlx_studio.ir.builder import Value
from rlx_studio.ir.graph import join_scope
from rlx_studio.ir.leaves import State
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.types import Dims, Type, resized


def state(beside: Value, shape: Dims, name: str) -> Value:
    """A buffer in the scope of `beside`, so that prefill and decode give it the same name."""
    builder = beside.builder
    path = join_scope(builder.nodes[beside.id].scope, name)
    return builder.add(State(path, Type(shape)), name=name)


def cached(emit: Emit, rows: Value, name: str) -> Value:
    """The cache with this step's rows in it, or the rows alone if the flow has no cache."""
    if not emit.state.cache_rows:
        return rows
    cache = state(rows, resized(rows.shape, 1, emit.state.cache_rows), name)
    return cache.apply(RowWrite(), rows, emit.position(), name=name)
