"""Each recipe's graph, interpreted in NumPy, against what transformers computed."""

import json
from pathlib import Path

import numpy as np
import pytest

from rlx_studio.ir.leaves import State
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.models.open import open_model
from rlx_studio_numpy.interpreter import interpret

CASES = Path(__file__).parents[1] / "oracle" / "cases"
DECODERS = ["llama", "llama_bf16_sharded"]


def arrays(case, name):
    return dict(np.load(CASES / case / f"{name}.npz"))


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= 1e-5 * np.abs(expected).max()


def cached_step(model, caches, ids, past):
    """The last row's logits. `caches` is updated, as a backend updates its state."""
    graph = model.graph(model.workload(batch=len(ids), seq=ids.shape[1], past=past))
    for node in graph.nodes:
        if isinstance(node.op, State):
            caches.setdefault(node.op.name, np.zeros(node.shape))
    writes = {graph[n.inputs[0]].op.name: n.id for n in graph.nodes if isinstance(n.op, RowWrite)}
    tapped = type(graph)("", graph.nodes, (*graph.outputs, *writes.values()), ("logits", *writes))
    results = interpret(tapped, {"input_ids": ids, **caches}, position=past)
    logits = results.pop("logits")
    caches.update(results)
    return logits


@pytest.mark.parametrize("case", [*DECODERS, "llama_options", "bert"])
def test_full_pass(case):
    model = open_model(CASES / case)
    workload, inputs = model.bind(arrays(case, "inputs"))
    outputs, expected = interpret(model.graph(workload), inputs), arrays(case, "expected")
    assert list(outputs) == list(expected)
    for name in expected:
        assert_close(outputs[name], expected[name])


@pytest.mark.parametrize("case", DECODERS)
def test_cached_steps_give_the_logits_of_the_full_pass(case):
    model, caches = open_model(CASES / case), {}
    ids, expected = arrays(case, "inputs")["input_ids"], arrays(case, "expected")["logits"]
    for start, end in [(0, 5), (5, 9), (9, 10), (10, 11)]:
        logits = cached_step(model, caches, ids[:, start:end], start)
        assert_close(logits, expected[:, end - 1 : end])


@pytest.mark.parametrize("case", DECODERS)
def test_greedy_tokens(case):
    facts = json.loads((CASES / case / "case.json").read_text())
    model, caches, past, tokens = open_model(CASES / case), {}, 0, []
    ids = arrays(case, "inputs")["input_ids"][:1, : facts["prompt_length"]]
    for _ in facts["greedy_tokens"]:
        ids, past = cached_step(model, caches, ids, past).argmax(-1), past + ids.shape[1]
        tokens.append(ids.item())
    assert tokens == facts["greedy_tokens"]
