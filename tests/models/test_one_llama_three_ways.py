"""However a LLaMA arrives, the canonical form makes it fire the same classes."""

import json
from collections import Counter
from dataclasses import replace

import pytest
import rlx_file

from rlx_studio import (
    CompileProfile,
    DType,
    LlamaDecodeLayerSpec,
    LlamaDecoderSpec,
    ModelFlow,
    RopeTablesStage,
    Shape,
    SideOutputs,
)
from rlx_studio.compiler.pipeline import compile_graph
from rlx_studio.ir.target import Target
from rlx_studio.models.open import open_model

CONFIG = {
    "model_type": "llama",
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 30,
}


def fired(hir, phase, policy):
    using = CompileProfile().with_setting("fusion.policy", policy)
    decisions = compile_graph(hir, using, phase, Target()).decisions
    return Counter(x.class_id for x in decisions if x.status == "fired")


@pytest.fixture
def from_folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    return open_model(tmp_path)


def flow_of(tokens):
    tables = RopeTablesStage.from_frequencies(16, [1.0, 0.01])
    flow = ModelFlow("llama").input("input_ids", Shape([1, tokens], DType.I32))
    return flow.zero_beta(16).rope_tables(tables).token_embed(vocab_size=30, hidden_size=16)


def finished(flow):
    return flow.final_norm(1e-5).lm_head(30, 16, tie_word_embeddings=False).build().hir


@pytest.mark.parametrize("policy", ["direct", "fusable"])
def test_a_full_pass(from_folder, tmp_path, policy):
    uncached = replace(from_folder.workload("prefill", seq=5), capacity=0, all_logits=True)
    flow, from_json = flow_of(5), open_model(rlx_file.llama().write(tmp_path / "llama.json"))
    for index in range(2):
        flow.llama_prefill_layer(index, LlamaDecoderSpec(4, 4, 2, 1e-5, intermediate_size=24))
    expected = fired(from_folder.graph(uncached), "prefill", policy)
    assert expected["add_norm"] == 4 and expected["flash_prefill"] == expected["merged_qkv"] == 2
    assert fired(finished(flow), "prefill", policy) == expected
    assert fired(from_json.graph(from_json.workload()), "prefill", policy) == expected


@pytest.mark.parametrize("policy", ["direct", "fusable"])
def test_a_cache_grown_by_concat(from_folder, policy):
    flow = flow_of(1)
    for name in ("past_k_0", "past_v_0", "past_k_1", "past_v_1"):
        flow.input(name, Shape([1, 5, 8]))
    flow.bind_decode_inputs(2, False)
    spec = LlamaDecodeLayerSpec(4, 4, 2, 2, 1e-5, False, Shape([1, 1, 16]), intermediate_size=24)
    for index in range(2):
        flow.llama_decode_layer(index, spec, SideOutputs())
    expected = fired(from_folder.graph(from_folder.workload("decode")), "decode", policy)
    assert expected["rope_kv_append"] == 2
    assert fired(finished(flow), "decode", policy) == expected
