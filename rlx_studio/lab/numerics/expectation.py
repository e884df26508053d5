"""Expected values: what the unrounded model gives in float64, on caches that it filled itself."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rlx_studio.errors import StudioError
from rlx_studio.ir.backend import reference
from rlx_studio.ir.graph import Graph, Node
from rlx_studio.ir.leaves import Position, State
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.regions import top_scope
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.types import Array, DType
from rlx_studio.lab.numerics.expert_flips import Routing
from rlx_studio.lab.trial import Prompt, Trial, empty_states, states
from rlx_studio.runtime.worker_state import Pausing


class Tapping(NamedTuple):
    routing: Routing
    layers: dict[str, int]
    """For each top-level scope, the node that it hands on."""
    graph: Graph
    """The model, with those nodes and the routers' choices as further outputs."""


class Expectation(NamedTuple):
    trial: Trial
    """With its caches filled."""
    tapping: Tapping
    values: Mapping[str, Array]


@lru_cache(2)
def tapping(hir: Graph) -> Tapping:
    routing = Routing(hir)
    layers = _layer_ends(routing.graph)
    return Tapping(routing, layers, routing.tapped(layers.values()))


def expect(trial: Trial) -> Pausing[Expectation]:
    if trial.prompt:
        trial = replace(trial, caches=(yield from _filled(trial.hir, trial.prompt)))
    tapped = tapping(trial.hir)
    arrays = {**trial.inputs, **trial.state}
    values = yield from reference().evaluating(tapped.graph, arrays, trial.position)
    for name in trial.hir.output_names:
        if np.isnan(values[name]).any():
            raise StudioError(
                f"on these inputs the model's output {name!r} holds NaN even in the reference,"
                " so it has no error to measure"
            )
    return Expectation(trial, tapped, values)


def _filled(step: Graph, prompt: Prompt) -> Pausing[dict[str, Array]]:
    """The state that a prefill leaves. A cache repeats the prompt's rows up to its capacity."""
    caches = empty_states(step)
    if not prompt.tokens:
        return caches
    hir, inputs = prompt.open()
    graph = lower(hir, lambda _: True)
    last = dict(_last_versions(graph))
    graph = replace(graph, outputs=tuple(x.id for x in last.values()), output_names=tuple(last))
    empty = {x.name: np.zeros(x.type.shape) for x in states(graph)}
    left = yield from reference().evaluating(graph, inputs | empty, 0)
    for name in caches.keys() & left.keys():
        rows, cache, write = left[name], caches[name], last[name]
        if write.inputs and isinstance(graph[write.inputs[2]].op, Position):
            rows = rows[:, np.arange(cache.shape[1]) % prompt.tokens]
        cache[...] = rows
    return caches


def _last_versions(graph: Graph) -> Iterator[tuple[str, Node]]:
    names = dict[int, str]()
    for node in graph.nodes:
        if isinstance(node.op, State):
            names[node.id] = node.op.name
        elif isinstance(node.op, RowWrite) and node.inputs[0] in names:
            names[node.id] = names[node.inputs[0]]
    return ((name, graph[node]) for node, name in names.items())


def _layer_ends(graph: Graph) -> dict[str, int]:
    """For each top-level scope, the last of its floats that something outside it reads."""
    return {
        scope: node.id
        for scope, _, span in graph.regions
        for node in graph.nodes[span.start : span.stop]
        if scope and node.inputs and node.dtype is DType.F32
        if any(top_scope(graph[reader].scope) != scope for reader in graph.readers[node.id])
    }
