"""A class fires on the maths, whatever the order of operands and of independent nodes."""

import heapq
import random
from collections import Counter

import pytest

from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.functions import FUNCTIONS
from rlx_studio.ir.graph import Graph
from rlx_studio.ir.primitives import Pointwise
from rlx_studio.ir.rewrite import lower
from rlx_studio.ir.target import Target
from rlx_studio.lab.catalog import find_model
from rlx_studio.profile.registry import CLASSES


def commuted(graph):
    def swapped(node):
        commutes = isinstance(node.op, Pointwise) and FUNCTIONS[node.op.function].commutes
        return node._replace(inputs=node.inputs[::-1]) if commutes else node

    return Graph(graph.name, tuple(map(swapped, graph.nodes)), graph.outputs, graph.output_names)


def reordered(graph, rank):
    """Of the nodes that can run next, always the one of the lowest rank."""
    waiting = [len(set(node.inputs)) for node in graph.nodes]
    ready, ids = sorted((rank(x.id), x.id) for x in graph.nodes if not x.inputs), {}
    while ready:
        _, old = heapq.heappop(ready)
        ids[old] = len(ids)
        for reader in graph.readers[old]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (rank(reader), reader))
    nodes = tuple(
        graph[old]._replace(id=new, inputs=tuple(map(ids.get, graph[old].inputs)), origin=(new,))
        for old, new in ids.items()
    )
    return Graph(graph.name, nodes, tuple(map(ids.get, graph.outputs)), graph.output_names)


def fired(graph, profile, phase):
    decisions = compile_graph(graph, profile, phase, Target()).decisions
    return Counter(x.class_id for x in decisions if x.status == "fired")


def opened(name):
    model = find_model(name, random_weights=False)
    workload = model.workload(None)
    return lower(model.graph(workload), lambda _: True), model.profile(workload), workload.phase


def check(class_id, variants):
    graph, profile, phase = opened(f"exemplar:{class_id}")
    expected = fired(graph, profile, phase)[class_id]
    assert expected
    for name, variant in variants(graph).items():
        assert fired(variant, profile, phase)[class_id] == expected, name


@pytest.mark.parametrize("class_id", [x.id for x in CLASSES])
def test_an_exemplar_fires_commuted_and_in_reverse_order(class_id):
    check(class_id, lambda x: {"commuted": commuted(x), "reversed": reordered(x, int.__neg__)})


@pytest.mark.exhaustive
@pytest.mark.parametrize("class_id", [x.id for x in CLASSES])
def test_an_exemplar_fires_in_random_orders(class_id):
    def variants(graph):
        draws = {seed: random.Random(seed) for seed in range(6)}
        return {seed: reordered(graph, lambda _, x=x: x.random()) for seed, x in draws.items()}

    check(class_id, variants)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["deepseek-v2-lite", "qwen3.5-0.8b", "gemma3-270m", "resnet-50"])
def test_a_commuted_model_fires_the_same_classes(name):
    graph, profile, phase = opened(name)
    assert fired(commuted(graph), profile, phase) == fired(graph, profile, phase)
