"""What a decoder makes of its config: refusals, steps, presets, samples and the plan."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

from rlx_studio.errors import StudioError
from rlx_studio.files import bundled
from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.target import Target
from rlx_studio.models.families import open_family
from rlx_studio.models.families.decoders import FAMILIES
from rlx_studio.models.families.pretrained import ModelFiles
from rlx_studio.models.files.config import Config
from rlx_studio.models.open import open_model
from rlx_studio.models.plan import ExecutionPlan, FusedOpCaps, MemoryPlan, PlanGeometry
from rlx_studio_numpy.interpreter import interpret
from support.oracle import CASES

ROOT = Path(__file__).parents[2]


def source(name, **changes):
    folder = CASES / name if (CASES / name).exists() else bundled("sample_models") / name
    values = json.loads((folder / "config.json").read_text()) | changes
    return ModelFiles(name, Config(values, "config.json"))


def opened(name, **changes):
    return open_family(source(name, **changes))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("llama", "sliding_window", 16),
        ("llama", "residual_multiplier", 0.22),
        ("llama", "use_rope", False),
        ("llama", "norm_type", "layer"),
        ("llama", "output_multiplier", 2),
        ("llama", "never_seen", True),
        ("llama", "never_seen", [1, 0]),
        ("llama", "quantization", {"bits": 4}),
        ("mistral", "layer_types", ["full_attention"] * 3),
        ("qwen2", "layer_types", ["full_attention"]),
        ("qwen2", "layer_types", ["chunked_attention"] * 3),
        ("qwen2", "dual_chunk_attention_config", {"chunk_size": 8}),
        ("qwen3_moe", "num_experts_per_tok", 6),
        ("qwen3_5_text", "linear_num_key_heads", 3),
        ("qwen3_5_text", "attn_output_gate", False),
        ("gemma3_text", "use_bidirectional_attention", True),
        ("deepseek_v2", "topk_method", "noaux_tc"),
        ("deepseek_v3", "scoring_func", "softmax"),
        ("deepseek_v3", "n_group", 5),
        ("deepseek_v3", "topk_group", 1),
        ("gpt2", "add_cross_attention", True),
        ("gpt2", "n_embd", 45),
    ],
)
def test_a_key_that_changes_the_maths_is_refused_by_name(name, key, value):
    with pytest.raises(StudioError, match=f"config.json: {key} is"):
        opened(name, **{key: value})


@pytest.mark.parametrize(
    ("rope", "key"),
    [
        ({"rope_type": "yarn", "factor": 4, "ramp": 2}, "ramp"),
        ({"rope_type": "default", "mrope_section": [1, 1]}, "mrope_section"),
        ({"rope_type": "longrope", "short_factor": [1], "long_factor": [2]}, "short_factor"),
        ({"partial_rotary_factor": 1.5}, "partial_rotary_factor"),
    ],
)
def test_so_is_one_within_a_section(rope, key):
    with pytest.raises(StudioError, match=f"rope_parameters.{key} is"):
        opened("phi3", rope_parameters=rope)


def test_a_nested_key_is_named_with_its_path():
    text = source("gemma3_text", altup_num_inputs=4).config.values
    config = Config({"model_type": "gemma3", "text_config": text}, "config.json")
    with pytest.raises(StudioError, match=r"text_config\.altup_num_inputs is 4"):
        open_family(ModelFiles("nested", config))


def test_bookkeeping_changes_nothing():
    extras = {
        "_name_or_path": "a/b",
        "is_llama_config": True,
        "unsloth_fixed": True,
        "transformers.js_config": {"kv_cache_dtype": "float16"},
        "notes": "tuned on poems",
        "hidden_dropout": 0.1,
        "router_aux_loss_coef": 0.01,
        "temperature": 0.6,
        "num_beams": 1,
        "torchscript": False,
        "pruned_heads": {},
        "sliding_window": None,
    }
    assert opened("llama", **extras).spec == opened("llama").spec


def test_null_turns_a_default_off():
    assert opened("mistral", sliding_window=None).plan().memory.sliding_window is None
    absent = source("mistral")
    del absent.config.values["sliding_window"]
    assert open_family(absent).plan().memory.sliding_window == 4096


@pytest.mark.parametrize(
    ("name", "heads"), [("qwen2", 32), ("qwen3", 32), ("qwen2_moe", 16), ("qwen3_moe", 4)]
)
def test_qwen_s_key_heads_default_as_in_transformers(name, heads):
    values = source(name, hidden_size=256, num_attention_heads=64).config.values
    absent = {key: x for key, x in values.items() if key != "num_key_value_heads"}
    for config, expected in ((absent, heads), (absent | {"num_key_value_heads": None}, 64)):
        model = open_family(ModelFiles(name, Config(config, name)))
        assert model.spec.layers[0].attention.num_kv_heads == expected


def test_learned_positions_run_out():
    model = opened("gpt2")
    assert (model.workload().past, model.workload().capacity) == (54, 55)
    with pytest.raises(StudioError, match="55 positions, but 56"):
        model.workload(past=55)
    with pytest.raises(StudioError, match="55 positions, but 56"):
        model.bind({"input_ids": np.zeros((1, 56), int)})


@pytest.mark.parametrize(
    ("name", "preset", "billions"),
    [
        ("llama3.2-1b", "llama32_decode", "1"),
        ("qwen3-0.6b", "qwen3_decode", "0.6"),
        ("qwen3-30b-a3b", "qwen3_decode", "30.5"),
        ("qwen3.5-0.8b", "qwen35_decode", "0.8"),
        ("gemma3-270m", "gemma_decode", "0.27"),
        ("deepseek-v2-lite", "llama32_decode", "15.7"),
        ("llada2-mini", "llada2_diffusion", "16"),
    ],
)
def test_a_sample_has_its_published_size_and_its_preset(name, preset, billions):
    model = open_model(name)
    workload = model.workload()
    nodes = model.graph(workload).nodes
    count = sum(node.type.size for node in nodes if isinstance(node.op, Param))
    assert f"{count / 1e9:.{len(billions.partition('.')[2])}f}" == billions
    assert model.preset(workload) == preset
    assert model.preset(model.workload("prefill")) == preset.replace("decode", "prefill")


def test_llada2_attends_both_ways_and_takes_no_checkpoint():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "moe_intermediate_size": 4, "head_dim": 4}
    model = opened("llada2-mini", num_hidden_layers=2, vocab_size=9, **sizes)
    graph = model.graph(model.workload(batch=2, seq=3))
    logits = interpret(graph, {"input_ids": np.array([[1, 2, 3], [1, 2, 4]])})["logits"]
    assert np.abs(logits[0, 0] - logits[1, 0]).max() > 0.01
    assert not model.generates
    with pytest.raises(StudioError, match="no cache"):
        model.workload("decode")
    with pytest.raises(StudioError, match="no outside reference"):
        open_family(ModelFiles("llada2", source("llada2-mini").config, has_weights=True))


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("llama", "StandardGqa KvGqa Neox WholeVector Swiglu"),
        ("mistral", "StandardGqa KvGqa Neox WholeVector Swiglu"),
        ("qwen2_moe", "StandardGqa KvGqa Neox WholeVector Swiglu"),
        ("phi3", "PhiFamily KvGqa Neox WholeVector SwigluFused"),
        ("qwen3_moe", "Qwen3Family KvGqa Neox PerHead Swiglu"),
        ("qwen3_5_text", "Hybrid Hybrid Neox PerHead Swiglu"),
        ("gemma2", "GemmaFamily KvIswa Neox PerHead Gelu"),
        ("gemma3_text", "GemmaFamily KvIswa Neox PerHead Gelu"),
        ("deepseek_v2", "Mla KvMla Norm WholeVector Swiglu"),
        ("gpt2", "Dedicated KvGqa Neox WholeVector Gelu"),
        ("llada2-mini", "Dedicated None Neox PerHead Swiglu"),
    ],
)
def test_the_kinds_in_a_plan(name, summary):
    plan = opened(name).plan()
    kinds = (plan.family, plan.memory.kind, plan.rope, plan.qk_norm, plan.ffn_activation)
    assert " ".join(kinds) == summary


def test_the_numbers_in_a_plan():
    gemma2, gemma3 = opened("gemma2").plan(), opened("gemma3-270m").plan()
    assert gemma2.memory == MemoryPlan("KvIswa", swa_pattern=2, sliding_window=3)
    assert (gemma2.attn_logit_softcap, gemma2.final_logit_softcap) == (4, 1.2)
    assert (gemma2.embedding_scale, gemma2.rope_theta_swa) == (math.sqrt(30), None)
    assert gemma2.attention_scale == pytest.approx(1 / 3)
    assert (gemma3.memory, gemma3.rope_theta_swa) == (MemoryPlan("KvIswa", 6, 512), 10_000)
    assert opened("mistral").plan().memory == MemoryPlan("KvGqa", None, 3)
    assert opened("llama").plan().attention_scale is None
    yarn = (1 + 0.1 * 0.707 * math.log(40)) ** 2
    assert opened("deepseek-v2-lite").plan().attention_scale == pytest.approx(yarn / math.sqrt(192))
    assert open_model("minilm-l6").plan() is None


def test_caps_come_from_adapters_and_stay_in_their_cache():
    vulkan, metal = (Adapter("wgpu", "GPU", "", Target(metal=flag)) for flag in (False, True))
    caps = ExecutionPlan.probe_metal_caps([vulkan, metal])
    assert caps == FusedOpCaps(True, True, True, cuda_gqa=False)
    assert ExecutionPlan.probe_metal_caps([vulkan]) == FusedOpCaps()

    plan = ExecutionPlan(family="Mla", rope="Norm", memory=MemoryPlan("KvMla"), fused=caps)
    old, new = PlanGeometry(1, 1, False), PlanGeometry(8, 1, True)
    cache = {old: FusedOpCaps()}
    assert plan.caps_for_geometry(cache, old) == FusedOpCaps()
    assert plan.caps_for_geometry(cache, new) == cache[new] == caps


def test_the_docs_list_every_family_and_their_example_is_one():
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    assert [name for name in FAMILIES if f"`{name}`" not in page] == []
    (example,) = re.findall(r"```python\n(.*?def mistral.*?)```", page, re.DOTALL)
    exec(example, names := {})
    assert names["mistral"](source("mistral")).spec == opened("mistral").spec
