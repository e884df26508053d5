"""The rows of the table, and the inputs that every contender gives them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.serving.llama_file import Geometry
from rlx_studio.ir.types import Array

LLAMA = Geometry()
F16_FILE, Q4_FILE, MINILM, RESNET = "f16.gguf", "q4_k_m.gguf", "minilm-l6", "resnet-50"
SMOLLM = "smollm2-135m"
"""The one model that is no file of the benchmark's, but Studio's own sample."""

PYTORCH, LLAMA_CPP, ONNX_RUNTIME = PEERS = "PyTorch", "llama.cpp", "ONNX Runtime"
F16_ERROR = 2e-2
"""How far an output may be from the f32 reference, where a contender rounds to f16."""


class Options(NamedTuple):
    """How Studio is run."""

    backend: str
    settings: Mapping[str, str]


_PLAIN = Options("wgpu", {})
_F16_WEIGHTS = Options("wgpu", {"precision.compute": "f16"})
_MATRICES = Options("dawn", {"precision.compute": "f16", "arithmetic.matmul": "f16"})


class Workload(NamedTuple):
    name: str
    title: str
    model: str
    options: tuple[Options, ...]
    """The target applies to the first."""
    peers: tuple[str, ...]
    """The target is against the first."""
    target: float
    """The least that the peer's time over Studio's should be."""
    batch: int = 1
    tokens: int = 1
    past: int = 0

    def inputs(self) -> dict[str, Array]:
        rng = np.random.default_rng(0)
        if self.model == RESNET:
            return {"pixel_values": rng.standard_normal((self.batch, 3, 224, 224), np.float32)}
        vocabulary = 30000 if self.model == MINILM else LLAMA.vocabulary
        return {
            "input_ids": rng.integers(vocabulary, size=(self.batch, self.tokens), dtype=np.int32)
        }

    def caches(self) -> Array:
        """The keys and the values that every layer holds. f16 holds them exactly."""
        shape = 2, self.batch, self.past + self.tokens, LLAMA.kv_heads * LLAMA.head
        return np.random.default_rng(1).standard_normal(shape, np.float32).astype(np.float16)

    def reference_file(self, folder: Path) -> Path:
        return folder / f"{self.name}.npy"


_DECODER, _ENCODER = (_MATRICES, _PLAIN), (_MATRICES, _F16_WEIGHTS)
_ROWS = (
    Workload(
        "prefill",
        "Prefill, 2,048 tokens",
        F16_FILE,
        _DECODER,
        (LLAMA_CPP, PYTORCH),
        1.25,
        tokens=2048,
    ),
    Workload(
        "decode-32", "Decode, batch 32", F16_FILE, _DECODER, (PYTORCH,), 1 / 2, batch=32, past=1023
    ),
    Workload("decode", "Decode", F16_FILE, _DECODER, (PYTORCH, LLAMA_CPP), 1, past=1023),
    Workload("decode-q4", "Decode, Q4_K_M", Q4_FILE, (_PLAIN,), (LLAMA_CPP,), 1.8, past=1023),
    Workload(
        "minilm", "MiniLM-L6, 32 × 128", MINILM, _ENCODER, (PYTORCH,), 1 / 2.2, batch=32, tokens=128
    ),
    Workload("resnet", "ResNet-50, batch 32", RESNET, _ENCODER, (PYTORCH,), 1 / 3.5, batch=32),
    Workload(
        "smollm2", "SmolLM2-135M decode, f32", SMOLLM, (_PLAIN,), (ONNX_RUNTIME,), 5, past=128
    ),
)
WORKLOADS = {row.name: row for row in _ROWS}
