"""Llama models as GGUF files, in the layout that llama.cpp expects."""

from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import text_models
import torch
from draws import Subject
from numpy.typing import NDArray
from reference import Recipe, Result, evaluate, versions
from torch import nn


def llama(subject: Subject, folder: Path, *, storage: str) -> Result:
    """Store matrices as `storage` and vectors as F32; evaluate on the dequantised values."""
    model, config = subject.model, subject.model.config
    model.set_attn_implementation("eager")
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    _add_metadata(writer, config, storage)
    if config.rope_parameters["rope_type"] == "llama3":
        writer.add_tensor("rope_freqs.weight", _rope_divisors(model))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, parameter in model.named_parameters():  # a tied head is not listed, nor stored
        kind = gguf.GGMLQuantizationType[storage if parameter.ndim == 2 else "F32"]
        stored = gguf.quantize(parameter.detach().numpy().copy(), kind)
        parameter.copy_(torch.from_numpy(gguf.dequantize(stored, kind)))
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            stored = stored[_paired_rows(len(stored), config.head_dim)]
        writer.add_tensor(f"{names[key.removesuffix('.weight')]}.weight", stored, raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    packages = versions("transformers", "torch", "gguf")
    return evaluate(subject, format="gguf", storage=storage, versions=packages)


def _add_metadata(writer: gguf.GGUFWriter, config: Any, storage: str) -> None:
    writer.add_type("model")
    writer.add_name("Tiny Random Llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{storage}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_tokenizer_model("none")


def _paired_rows(rows: int, head_dim: int) -> NDArray[np.intp]:
    """Row order that makes neighbours of a head's rotary partners, i and i + head_dim / 2."""
    head, offset = np.divmod(np.arange(rows), head_dim)
    pair, side = np.divmod(offset, 2)
    return np.asarray(head * head_dim + side * (head_dim // 2) + pair)


def _rope_divisors(model: nn.Module) -> NDArray[np.float32]:
    """GGUF has no llama3 scaling fields; it stores what each frequency is divided by."""
    head_dim, theta = model.config.head_dim, model.config.rope_parameters["rope_theta"]
    unscaled = 1.0 / theta ** (torch.arange(0, head_dim, 2) / head_dim)
    return np.asarray(unscaled / model.model.rotary_emb.inv_freq)


CASES = {
    "llama_gguf_f16": Recipe(text_models.llama, partial(llama, storage="F16")),
    "llama_gguf_q8_0": Recipe(text_models.llama_block_aligned, partial(llama, storage="Q8_0")),
}
