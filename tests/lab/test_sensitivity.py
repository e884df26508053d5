"""Gradients against finite differences, and the estimates of KL against runs."""

from dataclasses import replace

import numpy as np
import pytest

from rlx_studio import CompileProfile, Session
from rlx_studio.compiler.passes.quantise import matrices
from rlx_studio.compiler.pipeline import simplified
from rlx_studio.ir.backend import reference
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.weights import Literal
from rlx_studio.lab.quality.gradients import gradients
from rlx_studio.models.open import open_model
from support.graphs import few_of
from support.oracle import CASES
from support.readers import PROSE, blocky_llama

DECODERS = "llama mistral qwen2 qwen3 gemma2 gemma3_text phi3 gpt2 qwen2_moe qwen3_moe"


@pytest.mark.parametrize(
    "case",
    few_of(
        [*DECODERS.split(), "qwen3_5_text", "deepseek_v2", "deepseek_v3"],
        *("gpt2", "qwen3_moe", "qwen3_5_text"),
    ),
)
def test_each_gradient_predicts_a_small_change_of_its_weight(case):
    rng, model = np.random.default_rng(0), open_model(CASES / case)
    step, inputs = model.bind({"input_ids": rng.integers(0, 20, (1, 6))})
    graph = simplified(model.graph(step), CompileProfile())
    weights = {x.node: np.asarray(x.weight.load(), np.float32) for x in matrices(graph)}
    seed = rng.standard_normal(graph[graph.outputs[0]].shape)

    def projected(node, values):
        nodes = list(graph.nodes)
        nodes[node] = nodes[node]._replace(op=Param(Literal.of("w", values)))
        logits = reference().evaluate(replace(graph, nodes=tuple(nodes)), inputs, 0)["logits"]
        return (logits * seed).sum()

    found = dict(gradients(graph, inputs, weights, lambda _: seed))
    assert found.keys() == weights.keys()
    for node in list(weights)[:11]:  # The first layer's, which pass through all the others.
        nudge = 1e-5 * rng.standard_normal(weights[node].shape, np.float32)
        above, below = weights[node] + nudge, weights[node] - nudge
        terms = found[node] * (above - below)
        change = projected(node, above) - projected(node, below)
        assert terms.sum() == pytest.approx(change, abs=1e-3 * float(np.linalg.norm(terms)))


def test_an_estimate_is_near_the_kl_of_quantising_that_weight_alone(tmp_path):
    (text := tmp_path / "text.txt").write_text(PROSE * 3)
    with Session(blocky_llama(tmp_path / "model"), backend="numpy", isolate=False) as session:
        ranked, exact = session.sensitivity(text, windows=9).result(), session.profile
        assert ranked["layer0/mlp/down_proj"] > 50 * ranked["layer1/mlp/down_proj"]
        for name in ("layer0/self_attn/q_proj", "layer0/mlp/down_proj", "layer1/mlp/up_proj"):
            session.profile = exact.with_setting(f"storage.weights@{name}", "q4_0")
            measured = session.quality(text, max_tokens=400).result().kl.mean
            assert 0.5 < ranked[name] / measured < 2
