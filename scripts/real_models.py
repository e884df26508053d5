"""Real checkpoints from the hub, on wgpu, against `transformers` or ONNX Runtime.

Usage: python scripts/real_models.py [ID ...]    (needs torch, transformers and onnxruntime)
Exits with 1 if any output is further from theirs than 1e-4 of its largest value.
"""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from rlx_studio import Session
from rlx_studio.ir.types import Array
from rlx_studio.lab.numerics.error_metric import EXACT, relative_error

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and read at import.

SENTENCES = [
    "A fused kernel reads its inputs once.",
    "Which of these fusions pays on my GPU, and why?",
]

Arrays = dict[str, Array]


def text(name: str, count: int) -> Arrays:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(SENTENCES[:count], padding=count > 1, return_tensors="np"))


def image(name: str) -> Arrays:
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def by_transformers(kind: str, name: str, inputs: Arrays) -> Mapping[str, Array]:
    import torch
    import transformers

    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        outputs = model(**{key: torch.from_numpy(value) for key, value in inputs.items()})
    return {key: value.numpy() for key, value in outputs.items() if torch.is_tensor(value)}


def by_onnx_runtime(name: str, inputs: Arrays) -> Mapping[str, Array]:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    session = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"))
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


prompt, padded = partial(text, count=1), partial(text, count=2)
causal, plain, classifier = (
    partial(by_transformers, kind)
    for kind in ("AutoModelForCausalLM", "AutoModel", "AutoModelForImageClassification")
)

MODELS: dict[str, tuple[Callable[[str], Arrays], Callable[[str, Arrays], Mapping[str, Array]]]] = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (prompt, causal),
    "openai-community/gpt2": (prompt, causal),
    "sentence-transformers/all-MiniLM-L6-v2": (padded, plain),
    "google-bert/bert-base-uncased": (padded, plain),
    "facebook/dinov2-small": (image, plain),
    "google/vit-base-patch16-224": (image, classifier),
    "microsoft/resnet-50": (image, classifier),
    "Xenova/all-MiniLM-L6-v2": (padded, by_onnx_runtime),
}


def main(names: list[str]) -> int:
    worst = 0.0
    for name in names or MODELS:
        make_inputs, independent = MODELS[name]
        inputs = make_inputs(name)
        expected = independent(name, inputs)
        with Session(name) as session:
            error = relative_error(session.run(inputs), expected)
        print(f"{name:42} {error:.1e}  {', '.join(expected)}", flush=True)
        worst = max(worst, error)
    return int(worst > EXACT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
