"""Tiny transformers architectures, exported by both of torch's exporters, against PyTorch.

Usage: python scripts/tiny_exports.py [--keep FOLDER] [--backend NAME] [ARCHITECTURE ...]
It needs the extra `torch`. Exports that are already in FOLDER are not made again.
Exits with 1 if an output is further from PyTorch's than 1e-4 of its largest value, or if an
attention is neither fused nor explained.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from rlx_studio import Session
from rlx_studio.compiler.fusion.decision import Decision
from rlx_studio.ir.types import Array
from rlx_studio.lab.numerics.error_metric import EXACT, relative_error

EXPORTERS = ("dynamo", "torchscript")

_RANDOM = np.random.default_rng(0)
_IDS = {"input_ids": _RANDOM.integers(3, 64, (2, 7))}
_TEXT = _IDS | {"attention_mask": np.array([[1] * 7, [1] * 5 + [0] * 2])}
_TARGET = {"decoder_input_ids": _RANDOM.integers(3, 64, (2, 5))}
_TARGET["decoder_attention_mask"] = np.ones((2, 5), np.int64)
_IMAGE = {"pixel_values": _RANDOM.standard_normal((1, 3, 16, 16), np.float32)}
_SOUND = {"input_values": _RANDOM.standard_normal((1, 200), np.float32)}
_SPECTRUM = {"input_features": _RANDOM.standard_normal((2, 8, 24), np.float32)}

_SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
_ENCODER = _SIZES | {"intermediate_size": 48}
_GROUPED = _ENCODER | {"num_key_value_heads": 2, "head_dim": 8}
_PATCHES = _ENCODER | {"image_size": 16, "patch_size": 4}
_TWO_STACKS = {"d_model": 32} | {
    f"{stack}_{key}": size
    for stack in ("encoder", "decoder")
    for key, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
}

ARCHITECTURES: dict[str, tuple[dict[str, Any], dict[str, Array]]] = {
    "bert": (_ENCODER, _TEXT),
    "distilbert": (_SIZES | {"hidden_dim": 48}, _TEXT),
    "albert": (_ENCODER | {"embedding_size": 16}, _TEXT),
    "mpnet": (_ENCODER, _TEXT),
    "deberta-v2": (_ENCODER | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}, _TEXT),
    "modernbert": (_ENCODER | {"local_attention": 4}, _TEXT),
    "gpt2": (_SIZES, _TEXT),
    "gpt_neox": (_ENCODER, _TEXT),
    "opt": (_SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 32}, _TEXT),
    "bloom": (_SIZES, _TEXT),
    "falcon": (_SIZES, _TEXT),
    "llama": (_GROUPED, _TEXT),
    "gemma2": (_GROUPED | {"sliding_window": 4, "attn_implementation": "eager"}, _TEXT),
    "t5": (_SIZES | {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 2}, _TEXT | _TARGET),
    "bart": (_TWO_STACKS, _TEXT | _TARGET),
    "whisper": (_TWO_STACKS | {"num_mel_bins": 8, "max_source_positions": 12}, _SPECTRUM | _TARGET),
    "wav2vec2": (
        _ENCODER | {"conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3]},
        _SOUND,
    ),
    "vit": (_PATCHES, _IMAGE),
    "clip_vision_model": (_PATCHES, _IMAGE),
    "swin": (
        {"image_size": 16, "patch_size": 2, "embed_dim": 16, "window_size": 4}
        | {"depths": [2], "num_heads": [2]},
        _IMAGE,
    ),
}
"""By `model_type`: what makes its config tiny, and its inputs."""


class Result(NamedTuple):
    error: float
    softmaxes: int
    """In the file. These models have no softmax outside an attention."""
    attentions: list[Decision]

    @property
    def holds(self) -> bool:
        return self.error <= EXACT and len(self.attentions) == self.softmaxes


def tiny_model(architecture: str, task: str = "") -> Any:
    """`task` is how the name of its `AutoModel` class ends."""
    import torch
    import transformers

    sizes, _ = ARCHITECTURES[architecture]
    tokens = {"vocab_size": 64, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(architecture, use_cache=False, **tokens, **sizes)
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModel{task}").from_config(config)
    for parameter in model.parameters():  # Untrained, attention is all but uniform.
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def export(architecture: str, exporter: str, file: Path) -> None:
    """Writes the model, and beside it PyTorch's result."""
    import torch

    _, arrays = ARCHITECTURES[architecture]

    class ByPosition(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *tensors: Any) -> Any:
            return self.model(**dict(zip(arrays, tensors, strict=True))).last_hidden_state

    module, inputs = ByPosition(), tuple(map(torch.from_numpy, arrays.values()))
    module.model = tiny_model(architecture)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        np.save(file.with_suffix(".npy"), module.eval()(*inputs).numpy())
        names = {"input_names": list(arrays), "output_names": ["result"]}
        torch.onnx.export(module, inputs, file, dynamo=exporter == "dynamo", verbose=False, **names)


def check(architecture: str, exporter: str, folder: Path, backend: str) -> Result:
    file = folder / f"{architecture}-{exporter}.onnx"
    if not file.exists():
        export(architecture, exporter, file)
    nodes = onnx.load(file, load_external_data=False).graph.node
    with Session(file, backend=backend, isolate=False) as session:
        outputs = session.run(ARCHITECTURES[architecture][1])
        error = relative_error(outputs, {"result": np.load(file.with_suffix(".npy"))})
        softmaxes = sum(node.op_type == "Softmax" for node in nodes)
        return Result(error, softmaxes, attentions(session))


def attentions(session: Session) -> list[Decision]:
    decisions = session.compile().decisions
    return [x for x in decisions if x.class_id in ("flash_prefill", "flash_decode")]


def summary(decisions: Iterable[Decision]) -> str:
    counts = Counter(f"{x.status} ({x.reason})" if x.reason else x.status for x in decisions)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", default=ARCHITECTURES)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--backend", default="wgpu")
    options, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for architecture in options.architectures:
            for exporter in EXPORTERS:
                result = check(architecture, exporter, folder, options.backend)
                print(
                    f"{architecture:18} {exporter:12} {result.error:.1e}  "
                    f"{result.softmaxes} attentions: {summary(result.attentions)}",
                    flush=True,
                )
                failures += not result.holds
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
