"""Each architecture from a GGUF file, against the logits that `transformers` computed."""

import warnings

import gguf
import numpy as np
import pytest
from gguf_conversion import Conversion

from rlx_studio import Session
from rlx_studio.files import FileVersion
from rlx_studio.ir.leaves import Param
from rlx_studio.ir.types import Format
from rlx_studio.models.readers.gguf import open_file
from rlx_studio.models.readers.gguf.config import hf_config
from rlx_studio.models.readers.gguf.header import read_header
from rlx_studio.models.readers.gguf.layouts import GroupedColumns, GroupedHeads
from rlx_studio.models.readers.gguf.tensor import GgufTensor
from rlx_studio_numpy.interpreter import interpret
from support.graphs import assert_close
from support.oracle import CASES, Case

CONVERTED = [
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
    "deepseek_v3",
    "gpt2",
]


def logits(file, case):
    model = open_file(file)
    workload, arrays = model.bind(case.inputs)
    return interpret(model.graph(workload), arrays)["logits"]


@pytest.mark.parametrize("name", CONVERTED)
def test_a_converted_checkpoint_gives_its_logits(tmp_path, name):
    case = Case(name)
    file = Conversion(case.path).write(tmp_path / "model.gguf")
    assert_close(logits(file, case), case.expected["logits"])


@pytest.mark.parametrize(("name", "held"), [("f16", Format.F16), ("q8_0", Format.Q8_0)])
def test_a_packed_file_generates_its_greedy_tokens(name, held):
    case = Case(f"llama_gguf_{name}")
    with warnings.catch_warnings(action="error"):
        session = Session(case.path / "model.gguf", backend="numpy", isolate=False)
    assert_close(session.run(case.inputs)["logits"], case.expected["logits"])
    prompt = case.inputs["input_ids"][0, : case.facts["prompt_length"]].tolist()
    expected = case.facts["greedy_tokens"]
    assert session.generate(prompt, len(expected)).tokens == expected
    stored = (x for x in session.compile().program.buffers if isinstance(x.weight, GgufTensor))
    assert {x.type.format for x in stored if len(x.type.shape) > 1} == {held}


def test_an_older_deepseek_file_with_one_up_projection(tmp_path):
    case = Case("deepseek_v3")
    conversion = Conversion(case.path)
    fields, tensors = conversion.fields, conversion.tensors
    fields["key_length"] = fields.pop("key_length_mla")
    fields["value_length"] = fields.pop("value_length_mla")
    fields["head_count_kv"] = fields["head_count"]
    for layer in range(fields["block_count"]):
        keys, values = (tensors.pop(f"blk.{layer}.attn_{x}_b.weight") for x in "kv")
        joined = np.concatenate([keys.swapaxes(1, 2), values], axis=1)
        tensors[f"blk.{layer}.attn_kv_b.weight"] = joined.reshape(-1, fields["kv_lora_rank"])
    assert_close(logits(conversion.write(tmp_path / "a.gguf"), case), case.expected["logits"])


def test_a_split_model_opens_from_any_part(tmp_path):
    case = Case("qwen2")
    Conversion(case.path).write(tmp_path / "a.gguf", split_max_tensors=15)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    for part in (parts[0], parts[2]):
        assert_close(logits(part, case), case.expected["logits"])


def test_a_drafting_head_is_left_out(tmp_path):
    case = Case("qwen3_5_text")
    conversion = Conversion(case.path)
    conversion.fields |= {"block_count": 4, "nextn_predict_layers": 1}
    conversion.tensors["blk.3.nextn.enorm.weight"] = np.ones(54)
    assert_close(logits(conversion.write(tmp_path / "a.gguf"), case), case.expected["logits"])


@pytest.mark.parametrize(
    ("name", "layers", "hidden", "scalar"),
    [("gemma2", 46, 4608, 144), ("gemma3_text", 62, 5376, 168), ("gemma3_text", 48, 3840, 128)],
)
def test_only_gemma_27b_scales_scores_by_its_hidden_size(tmp_path, name, layers, hidden, scalar):
    conversion = Conversion(CASES / name)
    conversion.fields |= {"block_count": layers, "embedding_length": hidden, "head_count": 32}
    conversion.fields |= dict.fromkeys(("key_length", "value_length", "rope_dimension_count"), 128)
    config = hf_config(read_header(conversion.write(tmp_path / "a.gguf")))
    assert config.values["query_pre_attn_scalar"] == scalar


def test_another_type_is_expanded_with_one_notice(tmp_path):
    source, file = gguf.GGUFReader(CASES / "llama_gguf_q8_0" / "model.gguf"), tmp_path / "a.gguf"
    writer, kind, expected = gguf.GGUFWriter(file, "llama"), gguf.GGMLQuantizationType.MXFP4, {}
    for field in source.fields.values():
        if field.name.startswith("llama."):
            writer.add_key_value(field.name, field.contents(), field.types[0])
    for tensor in source.tensors:
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        if "ffn_up" in tensor.name:
            values = gguf.quantize(values, kind)
            expected[tensor.name] = gguf.dequantize(values, kind)
        writer.add_tensor(tensor.name, values, raw_dtype=kind if tensor.name in expected else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    with pytest.warns(UserWarning, match=rf"\({len(expected)} in MXFP4\) are expanded") as notices:
        model = open_file(file)
        graph = model.graph(model.workload("prefill"))
    assert len(notices) == 1
    weights = {x.op.weight.name: x.op.weight for x in graph.nodes if isinstance(x.op, Param)}
    for name, values in expected.items():
        assert weights[name].format is Format.F32
        assert np.array_equal(weights[name].load(), values)


@pytest.mark.parametrize(
    ("layout", "columns", "held"),
    [
        (GroupedHeads, 64, Format.Q8_0),
        (GroupedColumns, 192, Format.Q8_0),
        (GroupedColumns, 96, Format.F32),
    ],
)
def test_regrouped_heads_stay_packed_where_blocks_allow(tmp_path, layout, columns, held):
    kind, shape = gguf.GGMLQuantizationType.Q8_0, (6, columns)
    stored = gguf.quantize(np.random.default_rng(0).standard_normal(shape, np.float32), kind)
    stored.tofile(tmp_path / "w")
    weight = layout(
        "w", shape, GgufTensor("w", shape, kind, FileVersion.of(tmp_path / "w"), 0), 2, 6
    )
    axis = 1 if layout is GroupedColumns else 0
    heads = np.split(gguf.dequantize(stored, kind), 6, axis)
    expected = np.concatenate([heads[x] for x in (0, 2, 4, 1, 3, 5)], axis)
    assert weight.format is held
    decoded = gguf.dequantize(weight.encoded(), gguf.GGMLQuantizationType[held.name])
    assert np.array_equal(decoded, expected)


def test_the_chat_template_and_stop_tokens_come_from_the_metadata(tmp_path):
    conversion = Conversion(CASES / "qwen3")
    conversion.fields |= {
        "tokenizer_model": "llama",
        "token_list": ["<s>", "</s>", "<|im_end|>", *map(str, range(122))],
        "bos_token_id": 0,
        "eos_token_id": 1,
        "chat_template": "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}",
    }
    model = open_file(conversion.write(tmp_path / "a.gguf"))
    assert model.chat("hello") == "<s>hello</s>"
    assert model.stop_tokens == {1, 2}
    assert model.tokenizer().token_to_id("7") == 10
