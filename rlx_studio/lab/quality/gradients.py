"""Reverse-mode gradients of a graph, in NumPy, from each op's own definition."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir import primitives as ops
from rlx_studio.ir.backend import reference
from rlx_studio.ir.composites import Defined, definition
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.types import Array, Dims, DType


def gradients(
    graph: Graph,
    inputs: Mapping[str, Array],
    leaves: Container[int],
    seed: Callable[[Array], Array],
) -> Iterator[tuple[int, Array]]:
    """The gradient at each of `leaves` that the first output depends on, as soon as it is whole.

    `seed` is given that output, and returns the gradient there.
    """
    kept = tuple(node.id for node in graph.nodes if not isinstance(node.op, Param))
    exposed = replace(graph, outputs=kept, output_names=tuple(map(str, kept)))
    forwards = reference().evaluate(exposed, inputs, 0, floats=np.float32)
    values = dict(zip(kept, forwards.values(), strict=True))
    varying = set[int]()
    for node in graph.nodes:
        if node.dtype is DType.F32 and (node.id in leaves or varying.intersection(node.inputs)):
            varying.add(node.id)

    def value(node: int) -> Array:
        op = graph[node].op
        return np.asarray(op.weight.load(), np.float32) if isinstance(op, Param) else values[node]

    pending = {graph.outputs[0]: seed(value(graph.outputs[0]))}
    for node in reversed(graph.nodes):
        if node.id in pending and node.id in leaves:
            yield node.id, pending.pop(node.id)
        elif node.id in pending:
            wanted = [place for place, operand in enumerate(node.inputs) if operand in varying]
            operands = [value(operand) for operand in node.inputs]
            for place, part in _backward(graph, node, operands, pending.pop(node.id), wanted):
                operand = graph[node.inputs[place]]
                part = _summed_to(part, operand.shape).astype(np.float32, copy=False)
                pending[operand.id] = pending[operand.id] + part if operand.id in pending else part
        values.pop(node.id, None)


def _backward(
    graph: Graph, node: Node, operands: Sequence[Array], g: Array, wanted: Sequence[int]
) -> Iterator[tuple[int, Array]]:
    """The gradient at each `wanted` operand, given `g`, the gradient at the result."""
    if isinstance(node.op, Defined):
        parts = definition(node.op, tuple(graph[x].type for x in node.inputs))
        named = {part.name: x for part, x in zip(parts.nodes, operands, strict=False)}
        return gradients(parts, named, wanted, lambda _: g)
    if isinstance(node.op, ops.DeltaScan):
        return (x for x in enumerate(_through_scan(operands, g)) if x[0] in wanted)
    return ((place, _through(node, operands, g, place)) for place in wanted)


def _through(node: Node, operands: Sequence[Array], g: Array, place: int) -> Array:
    x = operands[place]
    match op := node.op:
        case ops.MatMul():
            return np.asarray((g.swapaxes(-1, -2) if place else g) @ operands[1 - place])
        case ops.ExpertMatMul():
            return _through_experts(operands, g, place)
        case ops.Pointwise("add"):
            return g
        case ops.Pointwise("mul"):
            return np.asarray(g * operands[1 - place])
        case ops.Pointwise():
            step = 1e-5 * (np.abs(x, dtype=np.float64) + 1e-3)
            with np.errstate(all="ignore"):
                above, below = (_at(op, operands, place, x + way * step) for way in (1, -1))
                return np.asarray(
                    g * np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0)
                )
        case ops.Reduce(kind):
            shares = x == x.max(-1, keepdims=True) if kind == "max" else np.ones_like(x)
            return np.asarray(g * shares / (1 if kind == "sum" else shares.sum(-1, keepdims=True)))
        case ops.DepthwiseConv1d() if place == 0:
            reach = operands[1].shape[1] - 1
            return op.evaluate(np.pad(g, ((0, 0), (reach, reach), (0, 0))), operands[1][:, ::-1])
        case ops.Reshape():
            return g.reshape(x.shape)
        case ops.Gather():
            np.add.at(table := np.zeros(x.shape, np.float32), operands[1], g)
            return table
        case ops.View() | ops.Concat() | ops.Take() | ops.RowWrite():
            # It only moves elements, so running it on their numbers shows where each one went.
            numbers = np.arange(1.0, x.size + 1).reshape(x.shape)
            moved = _at(op, operands, place, numbers) - _at(op, operands, place, 0 * numbers)
            sums = np.bincount(moved.astype(np.intp).ravel(), g.ravel(), x.size + 1)
            return sums[1:].reshape(x.shape)
    raise StudioError(f"weights cannot be ranked through {node.title}, which has no gradient")


def _at(op: ops.Primitive, operands: Sequence[Array], place: int, operand: Array) -> Array:
    return op.evaluate(*operands[:place], operand, *operands[place + 1 :])


def _through_experts(operands: Sequence[Array], g: Array, place: int) -> Array:
    x, weights, ids = operands
    if place == 0:
        return ops.ExpertMatMul().evaluate(g, weights.swapaxes(1, 2), ids)
    ids, rows = np.broadcast_to(ids, g.shape[:2]), np.broadcast_to(x, (*g.shape[:2], x.shape[2]))
    return np.stack([g[ids == each].T @ rows[ids == each] for each in range(len(weights))])


def _through_scan(operands: Sequence[Array], g: Array) -> list[Array]:
    """The delta rule is run forwards for each token's memory, and then undone token by token."""
    *sequences, memory = operands
    steps = []
    for q, k, v, decay, beta in zip(*(x.swapaxes(0, 1) for x in sequences), strict=True):
        kept = np.exp(decay)[:, None, :, None]
        before = memory * kept
        miss = v - np.einsum("bhk,bkhv->bhv", k, before)
        memory = before + np.einsum("bhk,bhv->bkhv", k, beta[..., None] * miss)
        steps.append((q, k, beta[..., None], kept, before, miss, memory))
    d_memory, by_token = g[:, len(steps) :], []
    for token, (q, k, beta, kept, before, miss, after) in reversed(list(enumerate(steps))):
        d_memory = d_memory + np.einsum("bhk,bhv->bkhv", q, g[:, token])
        d_delta = np.einsum("bhk,bkhv->bhv", k, d_memory)
        d_q, d_v = np.einsum("bkhv,bhv->bhk", after, g[:, token]), beta * d_delta
        d_k = np.einsum("bkhv,bhv->bhk", d_memory, beta * miss)
        d_k -= np.einsum("bkhv,bhv->bhk", before, d_v)
        d_memory = d_memory - np.einsum("bhk,bhv->bkhv", k, d_v)
        by_token.append((d_q, d_k, d_v, (d_memory * before).sum((1, 3)), (d_delta * miss).sum(-1)))
        d_memory = d_memory * kept
    return [*(np.stack(each[::-1], axis=1) for each in zip(*by_token, strict=True)), d_memory]


def _summed_to(g: Array, shape: Dims) -> Array:
    """An operand that was broadcast gets the sum over its copies."""
    padded = (1,) * (g.ndim - len(shape)) + shape
    copied = tuple(axis for axis, length in enumerate(padded) if length != g.shape[axis])
    return np.asarray(g.sum(copied) if copied else g).reshape(shape)
