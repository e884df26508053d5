"""GGUF files of a Llama with random weights, which Studio and its peers all read."""

import math
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

from rlx_studio.ir.types import Array

ROPE_BASE, EPSILON = 5e5, 1e-5
_POOL = 100_003
"""Blocks are drawn once and repeated. Their number is a prime, so no two rows are alike."""


class Geometry(NamedTuple):
    """The defaults are Llama 3.2 1B's. The head is tied to the embedding."""

    layers: int = 16
    width: int = 2048
    hidden: int = 8192
    heads: int = 32
    kv_heads: int = 8
    vocabulary: int = 128256

    @property
    def head(self) -> int:
        return self.width // self.heads

    def matrices(self, layer: int) -> dict[str, tuple[int, int]]:
        width, hidden, kv = self.width, self.hidden, self.kv_heads * self.head
        rows = {"attn_q": width, "attn_k": kv, "attn_v": kv, "attn_output": width}
        rows |= {"ffn_gate": hidden, "ffn_up": hidden}
        shapes = {name: (count, width) for name, count in rows.items()}
        return {f"blk.{layer}.{x}": y for x, y in (shapes | {"ffn_down": (width, hidden)}).items()}


def write(path: Path, geometry: Geometry, quantised: bool) -> None:
    """In f16, or in the mix of Q4_K and Q6_K that is called Q4_K_M."""
    out = gguf.GGUFWriter(path, "llama")
    out.add_block_count(geometry.layers)
    out.add_context_length(8192)
    out.add_embedding_length(geometry.width)
    out.add_feed_forward_length(geometry.hidden)
    out.add_head_count(geometry.heads)
    out.add_head_count_kv(geometry.kv_heads)
    out.add_rope_dimension_count(geometry.head)
    out.add_rope_freq_base(ROPE_BASE)
    out.add_layer_norm_rms_eps(EPSILON)
    out.add_vocab_size(geometry.vocabulary)
    out.add_tokenizer_model("none")
    shapes, gains = {"token_embd": (geometry.vocabulary, geometry.width)}, ["output_norm"]
    for layer in range(geometry.layers):
        shapes |= geometry.matrices(layer)
        gains += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    rng = np.random.default_rng(0)
    for name in gains:
        out.add_tensor(f"{name}.weight", rng.uniform(0.5, 1.5, geometry.width).astype(np.float32))
    for name, (rows, columns) in shapes.items():
        kind = _q4_k_m(name, geometry.layers) if quantised else Kind.F16
        shape = gguf.quant_shape_to_byte_shape((rows, columns), kind)
        data = np.resize(_blocks(rng, kind, 1 / math.sqrt(columns)), shape)
        out.add_tensor(f"{name}.weight", data, raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def _q4_k_m(name: str, layers: int) -> Kind:
    """Q6_K for the head, and for two matrices in each outer eighth and every third layer."""
    if not name.endswith(("attn_v", "ffn_down")):
        return Kind.Q6_K if name == "token_embd" else Kind.Q4_K
    inner = int(name.split(".")[1]) - layers // 8
    return Kind.Q4_K if 0 <= inner < layers * 3 // 4 and inner % 3 != 2 else Kind.Q6_K


def _blocks(rng: np.random.Generator, kind: Kind, deviation: float) -> Array:
    """Random bytes, with scales that give the values about this deviation and a mean of zero."""
    if kind is Kind.F16:
        return rng.normal(0, deviation, 2 * _POOL + 1).astype(np.float16).view(np.uint8)
    blocks = rng.integers(0, 256, (_POOL, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    halves = blocks.view(np.float16)
    if kind is Kind.Q4_K:
        halves[:, :2] = np.array([1, 7.5]) * deviation / 260
    else:
        halves[:, -1] = deviation / 1370
    return blocks
