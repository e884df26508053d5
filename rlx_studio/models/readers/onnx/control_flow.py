"""If, Loop and Scan. A graph has no control flow, so branches are merged and loops unrolled."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from rlx_studio.ir.builder import Builder, Value
from rlx_studio.models.readers.onnx.ops.sequences import stacked, unstacked
from rlx_studio.models.readers.onnx.tensors import TensorList, Typed, UnsupportedError, lift

MAX_STEPS = 4096

Body = Callable[[onnx.GraphProto, Sequence[Typed], str], list[Typed]]
"""Translates a body on some arguments, in a scope of this name."""


class UnrollingError(UnsupportedError):
    """`results` are those of the bodies, which are drawn ahead of the node's own opaque box."""

    def __init__(self, what: str, results: Sequence[Typed]) -> None:
        super().__init__(what)
        self.results = results


def branch(
    builder: Builder, body: Body, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Typed]:
    """If the condition is computed, both branches run, and it chooses between their results."""
    condition = operands[0].tensor
    if isinstance(condition, np.ndarray):
        side = "then" if condition else "else"
        return body(attributes[f"{side}_branch"], [], side)
    yes, no = (body(attributes[f"{side}_branch"], [], side) for side in ("then", "else"))
    if not _alike(yes, no):
        raise UnrollingError("a computed condition and branches of different shapes", yes + no)
    return _chosen(condition, yes, no)


def loop(
    builder: Builder, body: Body, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Typed]:
    """Once a computed condition fails, the steps that are left change nothing."""
    count, going, carried = operands[0], next(iter(operands[1:]), None), list(operands[2:])
    graph, scans = attributes["body"], list[list[Typed]]()
    true = Typed.of(np.array(True))
    counted = count is not None and isinstance(count.tensor, np.ndarray)
    steps = count.tensor.item() if counted else MAX_STEPS + 1
    active = (going or true).tensor
    while len(scans) < steps and (isinstance(active, Value) or active):
        again, *results = body(graph, [Typed.of(np.array(len(scans))), true, *carried], "loop")
        after, scanned = results[: len(carried)], results[len(carried) :]
        proceeds = again.tensor if going else active
        if count is not None and not counted:
            raise UnrollingError("a computed trip count", results)
        if isinstance(active, Value):
            if steps > MAX_STEPS or scanned or not _alike(after, carried):
                raise UnrollingError("a computed condition", results)
            after = _chosen(active, after, carried)
            proceeds = active.reshape().map("and", lift(builder, proceeds).reshape())
        if len(scans) == MAX_STEPS:
            raise UnrollingError(f"more than {MAX_STEPS} steps", results)
        carried, active = after, proceeds
        scans.append(scanned)
    if not scans and len(graph.output) > 1 + len(carried):
        raise UnsupportedError("no steps to take its results from")
    return [*carried, *(stacked(builder, each, 0) for each in zip(*scans, strict=True))]


def scan(
    builder: Builder, body: Body, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Typed]:
    def setting(name: str, place: int) -> int:
        return int(attributes[f"scan_{name}"][place]) if f"scan_{name}" in attributes else 0

    if None in operands:
        raise UnsupportedError("the batch axis of opset 8")
    states, scans = len(operands) - attributes["num_scan_inputs"], []
    carried = list(operands[:states])
    inputs = [
        unstacked(builder, x, setting("input_axes", i))[:: 1 - 2 * setting("input_directions", i)]
        for i, x in enumerate(operands[states:])
    ]
    for items in zip(*inputs, strict=True):
        results = body(attributes["body"], [*carried, *items], "scan")
        if len(inputs[0]) > MAX_STEPS:
            raise UnrollingError(f"more than {MAX_STEPS} steps", results)
        carried = results[:states]
        scans.append(results[states:])
    return carried + [
        stacked(builder, x[:: 1 - 2 * setting("output_directions", i)], setting("output_axes", i))
        for i, x in enumerate(zip(*scans, strict=True))
    ]


def _alike(some: Sequence[Typed], others: Sequence[Typed]) -> bool:
    pairs = [(x.tensor, y.tensor) for x, y in zip(some, others, strict=True)]
    return all(not isinstance(x, TensorList) and x.shape == y.shape for x, y in pairs)


def _chosen(condition: Value, yes: Sequence[Typed], no: Sequence[Typed]) -> list[Typed]:
    def choose(x: Typed, y: Typed) -> Typed:
        if 0 in x.tensor.shape:
            return x
        sides = (lift(condition.builder, side.tensor) for side in (x, y))
        return Typed(condition.reshape().map("where", *sides), x.dtype)

    return list(map(choose, yes, no))


CONTROL_FLOW = {"If": branch, "Loop": loop, "Scan": scan}
