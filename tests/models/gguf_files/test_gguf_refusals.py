"""Files that cannot be run get one message that names the cause."""

import struct

import numpy as np
import pytest
from gguf_conversion import Conversion

from rlx_studio import Session, StudioError
from rlx_studio.models.readers.gguf import open_file
from support.oracle import CASES

GOOD = (CASES / "llama_gguf_q8_0" / "model.gguf").read_bytes()


def with_embedding_type(code):
    name = b"token_embd.weight"
    at = GOOD.index(name) + len(name) + 4 + 2 * 8
    return GOOD[:at] + struct.pack("<I", code) + GOOD[at + 4 :]


DAMAGED = {
    "ends within its header": GOOD[:300],
    r"is truncated: it has \d+ bytes, but tensor '\S+' ends at byte": GOOD[:-100],
    "is GGUF version 1,": b"GGUF\1\0\0\0" + GOOD[8:],
    "is big-endian": b"GGUF\0\0\0\3" + GOOD[8:],
    "unknown type number 999": with_embedding_type(999),
    "corrupt: Q4_K tensor 'token_embd.weight' has shape": with_embedding_type(12),
    "lists 'blk.0.attn_q.weight' twice": GOOD.replace(b"blk.0.attn_k.w", b"blk.0.attn_q.w"),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_damaged_file(tmp_path, message):
    (tmp_path / "a.gguf").write_bytes(DAMAGED[message])
    with pytest.raises(StudioError, match=message):
        open_file(tmp_path / "a.gguf")


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("llama", "general.architecture", "mamba", 'is "mamba", but Studio supports llama, '),
        ("llama", "llama.expert_count", 8, "llama.expert_used_count is missing"),
        ("llama", "llama.attention.causal", False, "attention.causal is false, but"),
        ("llama", "llama.attention.clamp_kqv", 8.0, "llama.attention.clamp_kqv is 8.0, but"),
        ("qwen2", "qwen2.attention.sliding_window", 4, "sliding_window is 4, but"),
        ("qwen2", "qwen2.rope.scaling.type", "dynamic", 'is "dynamic", but Studio supports'),
        ("qwen2", "qwen2.attention.value_length", 4, "value_length is 4, but Studio needs 8"),
        ("qwen3_moe", "qwen3moe.expert_gating_func", 2, "expert_gating_func is 2, but"),
    ],
)
def test_metadata_that_changes_the_maths(tmp_path, name, key, value, message):
    conversion = Conversion(CASES / name)
    conversion.raw[key] = value
    with pytest.raises(StudioError, match=message):
        open_file(conversion.write(tmp_path / "a.gguf"))


@pytest.mark.parametrize(
    ("tensor", "values", "message"),
    [
        ("blk.1.ffn_up.weight", None, "has no tensor 'blk.1.ffn_up.weight'"),
        ("blk.1.ffn_up.weight", np.ones((45, 75)), r"\[45, 75\], but the model needs \[75, 45\]"),
        ("blk.1.ffn_up.scale", np.ones(1), "'blk.1.ffn_up.scale', which Studio's qwen3 does not"),
        ("blk.2.ffn_norm.weight", np.ones(45), "'blk.2.ffn_norm.weight', which"),
    ],
)
def test_a_tensor_that_is_missing_misshapen_or_extra(tmp_path, tensor, values, message):
    conversion = Conversion(CASES / "qwen3")
    changed = conversion.tensors | {tensor: values}
    conversion.tensors = {name: x for name, x in changed.items() if x is not None}
    with pytest.raises(StudioError, match=message):
        open_file(conversion.write(tmp_path / "a.gguf"))


def test_a_missing_part_of_a_split_model(tmp_path):
    Conversion(CASES / "qwen2").write(tmp_path / "a.gguf", split_max_tensors=15)
    (tmp_path / "a-00002-of-00003.gguf").unlink()
    with pytest.raises(StudioError, match=r"cannot read .*a-00002-of-00003\.gguf"):
        open_file(tmp_path / "a-00001-of-00003.gguf")


@pytest.mark.filterwarnings("ignore:.*cannot stay packed")
def test_a_type_with_no_decoder_is_inspected_but_not_run(tmp_path):
    (tmp_path / "a.gguf").write_bytes(with_embedding_type(24))
    session = Session(tmp_path / "a.gguf", backend="numpy", isolate=False)
    assert session.compile().program.launches
    with pytest.raises(StudioError, match="is I8, which the gguf package cannot decode"):
        session.run({"input_ids": np.array([[1, 2]])})
