"""Each decoder's graph, interpreted in NumPy, against what transformers computed."""

import json
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rlx_studio.errors import StudioError
from rlx_studio.flow.weights import MapWeights
from rlx_studio.ir.leaves import Param, State
from rlx_studio.ir.primitives import RowWrite
from rlx_studio.ir.rewrite import lower
from rlx_studio.models.families import open_family
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.config import Config
from rlx_studio.models.open import open_model
from rlx_studio_numpy.interpreter import interpret
from support import graphs
from support.oracle import CASES, Case

DECODERS = [
    "llama",
    "llama_bf16_sharded",
    "mistral",
    "mixtral",
    "granite",
    "phi3",
    "phi3_long",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
    "qwen3_5_text",
    "gemma2",
    "gemma3_text",
    "deepseek_v2",
    "deepseek_v3",
    "gpt2",
]


assert_close = partial(graphs.assert_close, bound=1e-5)


def assert_gives_logits_of(name, model):
    case = Case(name)
    workload, inputs = model.bind(case.inputs)
    graph = model.graph(workload)
    model.check_weights(graph)
    outputs = interpret(graph, inputs)
    assert list(outputs) == ["logits"]
    assert_close(outputs["logits"], case.expected["logits"])


def cached_step(model, state, ids, past):
    """The last row's logits. `state` is updated, as a backend updates it."""
    graph = lower(model.graph(model.workload(batch=len(ids), seq=ids.shape[1], past=past)))
    for node in graph.nodes:
        if isinstance(node.op, State):
            state.setdefault(node.op.name, np.zeros(node.shape))
    writes = {graph[n.inputs[0]].op.name: n.id for n in graph.nodes if isinstance(n.op, RowWrite)}
    outputs, names = (*graph.outputs, *writes.values()), ("logits", *writes)
    tapped = replace(graph, outputs=outputs, output_names=names)
    results = interpret(tapped, {"input_ids": ids, **state}, position=past)
    logits = results.pop("logits")
    state.update(results)
    return logits


def stored(name):
    folder = CASES / name
    return json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")


def reopened(folder, config, tensors):
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")
    return open_model(folder)


@pytest.mark.parametrize("name", [*DECODERS, "llama_options"])
def test_full_pass(name):
    assert_gives_logits_of(name, open_model(CASES / name))


@pytest.mark.parametrize("name", DECODERS)
def test_cached_steps_give_the_logits_of_the_full_pass(name):
    case, model, state = Case(name), open_model(CASES / name), {}
    ids, expected = case.inputs["input_ids"], case.expected["logits"]
    for start, end in [(0, 5), (5, 7), (7, 11), (11, 12), (12, 13)]:
        logits = cached_step(model, state, ids[:, start:end], start)
        assert_close(logits, expected[:, end - 1 : end])


@pytest.mark.parametrize("name", DECODERS)
def test_greedy_tokens(name):
    case, model, state, past, tokens = Case(name), open_model(CASES / name), {}, 0, []
    ids = case.inputs["input_ids"][:1, : case.facts["prompt_length"]]
    for _ in case.facts["greedy_tokens"]:
        ids, past = cached_step(model, state, ids, past).argmax(-1), past + ids.shape[1]
        tokens.append(ids.item())
    assert tokens == case.facts["greedy_tokens"]


@pytest.mark.parametrize("name", [name for name in DECODERS if name not in ("gpt2", DECODERS[1])])
def test_the_older_spelling_of_a_config(tmp_path, name):
    config, tensors = stored(name)
    config.pop("layer_types", None)
    rope = config.pop("rope_parameters")
    if name == "gemma3_text":
        config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
    if name == "qwen3_5_text":
        config["full_attention_interval"] = 3
    if name == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")
    config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    kind = rope.pop("rope_type")
    kind = {"phi3": "su", "phi3_long": "yarn"}.get(name, kind)
    config["rope_scaling"] = None if kind == "default" else {**rope, "type": kind}
    assert_gives_logits_of(name, reopened(tmp_path, config, tensors))


@pytest.mark.parametrize(
    ("name", "outer", "pattern", "prefix"),
    [
        ("gemma3_text", "gemma3", "^", "language_model."),
        ("qwen3_5_text", "qwen3_5", r"^model\.", "model.language_model."),
    ],
)
def test_the_text_part_of_a_multimodal_checkpoint(tmp_path, name, outer, pattern, prefix):
    text, tensors = stored(name)
    config = {
        "model_type": outer,
        "architectures": [
            text.pop("architectures")[0].replace("CausalLM", "ConditionalGeneration")
        ],
        "tie_word_embeddings": text.pop("tie_word_embeddings"),
        "text_config": text | {"eos_token_id": 7},
        "vision_config": {"hidden_size": 8},
    }
    tensors = {re.sub(pattern, prefix, key): tensor for key, tensor in tensors.items()}
    model = reopened(tmp_path, config, tensors | {"vision_tower.probe": np.ones(8, np.float32)})
    assert_gives_logits_of(name, model)
    assert model.stop_tokens == {7}


@pytest.mark.parametrize(("name", "prefix"), [("gpt2", "transformer."), ("qwen3", "model.")])
def test_a_checkpoint_of_the_bare_model(tmp_path, name, prefix):
    config, tensors = stored(name)
    bare = {key.removeprefix(prefix): tensor for key, tensor in tensors.items()}
    assert bare.keys().isdisjoint(tensors)
    assert_gives_logits_of(name, reopened(tmp_path, config, bare))


def test_a_tied_config_gives_way_to_a_stored_head_that_differs(tmp_path):
    config, tensors = stored("mistral")
    assert "lm_head.weight" in tensors
    with pytest.warns(UserWarning, match="the stored head is used"):
        model = reopened(tmp_path, config | {"tie_word_embeddings": True}, tensors)
    assert_gives_logits_of("mistral", model)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("head_alone", [False, True])
@pytest.mark.parametrize(
    ("name", "key"), [("gpt2", "transformer.wte.weight"), ("gemma2", "model.embed_tokens.weight")]
)
def test_a_tied_head_that_is_stored_is_held_once(tmp_path, name, key, head_alone):
    config, tensors = stored(name)
    tensors["lm_head.weight"] = tensors.pop(key) if head_alone else tensors[key].copy()
    model = reopened(tmp_path, config, tensors)
    assert_gives_logits_of(name, model)
    nodes = model.graph(model.workload()).nodes
    held = {node.op.weight.name for node in nodes if isinstance(node.op, Param)}
    assert ("lm_head.weight" in held) == head_alone


def test_experts_stored_as_stacks(tmp_path):
    config, tensors = stored("qwen2_moe")
    for layer in range(config["num_hidden_layers"]):
        prefix, experts = f"model.layers.{layer}.mlp.experts", range(config["num_experts"])
        gate, up, down = (
            np.stack([tensors.pop(f"{prefix}.{index}.{part}_proj.weight") for index in experts])
            for part in ("gate", "up", "down")
        )
        tensors[f"{prefix}.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        tensors[f"{prefix}.down_proj"] = down
    assert_gives_logits_of("qwen2_moe", reopened(tmp_path, config, tensors))


def test_a_missing_expert_is_named(tmp_path):
    config, tensors = stored("qwen3_moe")
    del tensors[key := "model.layers.1.mlp.experts.3.up_proj.weight"]
    model = reopened(tmp_path, config, tensors)
    graph = model.graph(model.workload())
    with pytest.raises(StudioError, match=f"no tensor '{key}'"):
        model.check_weights(graph)


def from_memory(config, tensors, **switches):
    weights = MapWeights(tensors)
    return open_family(ModelFiles("test", Config(config, "test"), None, True, weights, **switches))


def test_weights_ordered_for_interleaved_rope():
    config, tensors = stored("mistral")
    for key, rows in tensors.items():
        if re.search(r"\.[qk]_proj", key):
            halves = rows.reshape(-1, 2, config["head_dim"] // 2, rows.shape[1])
            tensors[key] = halves.swapaxes(1, 2).reshape(rows.shape)
    assert_gives_logits_of("mistral", from_memory(config, tensors, interleaved_rope=True))


@pytest.mark.parametrize("name", ["gemma3_text", "qwen3_5_text"])
def test_gains_that_already_include_the_one(name):
    config, tensors = stored(name)
    for key in tensors:
        if key.endswith("norm.weight") and "linear_attn" not in key:
            tensors[key] = tensors[key] + 1
    assert_gives_logits_of(name, from_memory(config, tensors, gains_include_one=True))
