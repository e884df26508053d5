"""Tiny checkpoints that can read a text, because they are given a tokenizer of single letters."""

import json
import shutil
import string

import numpy as np
from safetensors.numpy import save_file

from support.oracle import CASES

LETTERS = string.ascii_lowercase + " .,\n"
PROSE = (
    "the ferry leaves the north quay at seven, and again at noon if the wind allows. its cargo is\n"
    "mostly flour, post and spare parts for the pumps. in winter the crossing takes much longer,\n"
    "so the baker orders early and keeps a second stack of sacks behind the oven. nobody on the\n"
    "island owns a car, but every house has a barrow, and a queue of them forms by the slip.\n"
)


def token_ids(text):
    return np.array([LETTERS.index(letter) for letter in text])


def add_tokenizer(folder):
    vocabulary = {letter: index for index, letter in enumerate(LETTERS)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    return folder


def reading_case(name, folder):
    return add_tokenizer(shutil.copytree(CASES / name, folder / name))


def blocky_llama(folder):
    """Its rows are whole blocks. Layer 1 adds next to nothing, so its weights hardly matter."""
    rng, width, inner = np.random.default_rng(0), 64, 256
    config = {
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "vocab_size": len(LETTERS),
        "max_position_embeddings": 128,
        "tie_word_embeddings": True,
    }
    shapes = {f"self_attn.{x}_proj": (width, width) for x in "qkvo"}
    shapes |= {f"mlp.{x}_proj": (inner, width) for x in ("gate", "up")}
    shapes |= {"mlp.down_proj": (width, inner)}
    tensors = {"embed_tokens": rng.normal(0, 0.2, (len(LETTERS), width)), "norm": np.ones(width)}
    for layer, gain in enumerate((1, 0.05)):
        for name, shape in shapes.items():
            scale = (gain if name.endswith(("o_proj", "down_proj")) else 1) / shape[1] ** 0.5
            tensors[f"layers.{layer}.{name}"] = rng.normal(0, scale, shape)
        for name in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"layers.{layer}.{name}"] = np.ones(width)
    folder.mkdir(exist_ok=True)
    stored = {f"model.{name}.weight": x.astype(np.float32) for name, x in tensors.items()}
    save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return add_tokenizer(folder)
