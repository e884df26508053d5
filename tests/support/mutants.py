"""Graphs that differ from a given one in a single place, and so look like what it holds."""

from dataclasses import replace

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.builder import Builder
from rlx_studio.ir.composites import Attention, Rope
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.primitives import Expand, Narrow, Pointwise, Reduce, RowWrite, Transpose
from rlx_studio.ir.types import DType
from rlx_studio.ir.verify import verify
from rlx_studio.ir.weights import Literal

KIN = [["add", "sub", "mul", "max"], ["silu", "gelu", "sigmoid", "relu", "tanh", "neg"]]


def on_another_axis(rng, x):
    order = rng.sample(range(len(x.shape)), len(x.shape))
    return x.transpose(*order).reshape(*x.shape)


def in_another_order(rng, x):
    return x.reshape(2, -1).transpose(1, 0).reshape(*x.shape)


def broadcast(rng, x):
    return x.narrow(rng.randrange(-1, len(x.shape)), 0, 1)


def expanded(rng, x):
    return broadcast(rng, x).apply(Expand(x.shape))


def with_another_axis(rng, x):
    at = rng.randint(0, len(x.shape))
    return x.reshape(*x.shape[:at], 1, *x.shape[at:])


def from_elsewhere(rng, x):
    alike = [node.id for node in x.builder.nodes if node.type == x.type]
    return replace(x, id=rng.choice(alike))


def scaled(rng, x):
    return x * 1.5


OPERANDS = [
    on_another_axis,
    in_another_order,
    broadcast,
    expanded,
    with_another_axis,
    from_elsewhere,
    scaled,
]


def another_operand(rng, op, operands):
    at = rng.randrange(len(operands))
    operands[at] = rng.choice(OPERANDS)(rng, operands[at])
    return operands[0].apply(op, *operands[1:])


def a_weight_that_broadcasts(rng, op, operands):
    shape = [rng.choice([1, n]) for n in op.infer(*(x.type for x in operands)).shape]
    values = np.random.default_rng(0).uniform(0.5, 1.5, shape[rng.randint(0, len(shape)) :])
    operands[rng.randrange(len(operands))] = operands[0].builder.add(Param(Literal.of("m", values)))
    return operands[0].apply(op, *operands[1:])


def swapped(rng, op, operands):
    first, *others = rng.sample(operands, len(operands))
    return first.apply(op, *others)


def over_other_rows(rng, op, operands):
    shape = op.infer(*(x.type for x in operands)).shape
    first, *others = (x.reshape(-1, x.shape[-1] // 2) if x.shape else x for x in operands)
    return first.apply(op, *others).reshape(*shape[:-1], -1)


def another_op(rng, op, operands):
    match op:
        case Pointwise(function):
            op = Pointwise(rng.choice(next((x for x in KIN if function in x), [function])))
        case Reduce():
            op = Reduce(rng.choice(["sum", "mean", "max"]))
        case Narrow():
            op = replace(op, start=op.start + rng.choice([-1, 1]))
        case Transpose(order):
            op = Transpose(tuple(rng.sample(order, len(order))))
        case Rope():
            op = Rope(not op.interleaved)
        case Attention():
            op = replace(op, **rng.choice([{"scale": -op.scale}, {"softcap": 1.5}]))
    return operands[0].apply(op, *operands[1:])


CHANGES = [*[another_operand] * 4, a_weight_that_broadcasts, swapped, over_other_rows, another_op]


def mutants(graph, rng):
    """Without end. Most keep every later shape, and each is a valid graph."""
    places = [x.id for x in graph.nodes if x.inputs and x.dtype is DType.F32]
    while True:
        try:
            verify(mutant := _changed(graph, rng.choice(places), rng))
        except (StudioError, IndexError):  # The change does not fit the shapes.
            continue
        if [x[1:3] for x in mutant.nodes] != [x[1:3] for x in graph.nodes]:
            yield mutant


def _changed(graph, place, rng):
    builder, values = Builder(graph.name), []
    for node in graph.nodes:
        operands = [values[x] for x in node.inputs]
        with builder.scope(node.scope):
            if node.id == place and not isinstance(node.op, RowWrite):
                values.append(rng.choice(CHANGES)(rng, node.op, operands))
            else:
                values.append(builder.add(node.op, *operands, name=node.name))
    outputs = {name: values[x] for name, x in zip(graph.output_names, graph.outputs, strict=True)}
    read_too = {"inner": values[place]} if rng.random() < 0.15 else {}
    return builder.finish(read_too | outputs)
