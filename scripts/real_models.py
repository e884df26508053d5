"""Real checkpoints from the hub, on wgpu, against PyTorch or ONNX Runtime.

Usage: python scripts/real_models.py [ID ...]
It needs the extra `torch` and onnxruntime, and timm for DETR and ResNet-18.
Exits with 1 if any output is further from theirs than 1e-4 of its largest value, or if an
attention is neither fused nor explained.
"""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from tiny_exports import attentions, summary

from rlx_studio import Session
from rlx_studio.ir.types import Array
from rlx_studio.lab.numerics.error_metric import EXACT, relative_error
from rlx_studio.views.graph.svg import graph_svg

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and read at import.

SENTENCES = [
    "A fused kernel reads its inputs once.",
    "Which of these fusions pays on my GPU, and why?",
]

Arrays = dict[str, Array]


class Case(NamedTuple):
    inputs: Callable[[str], Arrays]
    independent: Callable[[str, Arrays], Mapping[str, Array]]
    attentions: int
    """How many its architecture has."""


def text(name: str, count: int) -> Arrays:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name.partition("/onnx/")[0])
    return dict(tokenizer(SENTENCES[:count], padding=count > 1, return_tensors="np"))


def noise(port: str, shape: tuple[int, ...], name: str) -> Arrays:
    return {port: np.random.default_rng(0).standard_normal(shape, np.float32)}


def translation(name: str) -> Arrays:
    source = text(name, count=2)
    return source | {"decoder_input_ids": source["input_ids"][:, :5].copy()}


def transcription(name: str) -> Arrays:
    start = np.array([[50258, 50259, 50359, 50363]])  # Transcribe English, without timestamps.
    return noise("input_features", (1, 80, 3000), name) | {"decoder_input_ids": start}


def by_transformers(kind: str, name: str, inputs: Arrays) -> Mapping[str, Array]:
    import torch
    import transformers

    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        outputs = model(**{key: torch.from_numpy(value) for key, value in inputs.items()})
    return {key: value.numpy() for key, value in outputs.items() if torch.is_tensor(value)}


def by_timm(name: str, inputs: Arrays) -> Mapping[str, Array]:
    import timm
    import torch

    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    with torch.no_grad():
        return {"logits": model(torch.from_numpy(inputs["pixel_values"])).numpy()}


def by_onnx_runtime(name: str, inputs: Arrays) -> Mapping[str, Array]:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    repository, _, file = name.partition("/onnx/")
    path = hf_hub_download(repository, f"onnx/{file or 'model.onnx'}")
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


prompt, padded = partial(text, count=1), partial(text, count=2)
image, sound = (
    partial(noise, "pixel_values", (1, 3, 224, 224)),
    partial(noise, "input_values", (1, 16000)),
)


def auto(task: str) -> Callable[[str, Arrays], Mapping[str, Array]]:
    return partial(by_transformers, f"AutoModel{task}")


MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": Case(prompt, auto("ForCausalLM"), 30),
    "openai-community/gpt2": Case(prompt, auto("ForCausalLM"), 12),
    "sentence-transformers/all-MiniLM-L6-v2": Case(padded, auto(""), 6),
    "google-bert/bert-base-uncased": Case(padded, auto(""), 12),
    "facebook/dinov2-small": Case(image, auto(""), 12),
    "google/vit-base-patch16-224": Case(image, auto("ForImageClassification"), 12),
    "microsoft/resnet-50": Case(image, auto("ForImageClassification"), 0),
    "Xenova/all-MiniLM-L6-v2": Case(padded, by_onnx_runtime, 6),
    "Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx": Case(padded, by_onnx_runtime, 6),
    "google-t5/t5-small": Case(translation, auto("ForSeq2SeqLM"), 18),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": Case(
        padded, auto("ForSequenceClassification"), 6
    ),
    "facebook/bart-large-mnli": Case(padded, auto("ForSequenceClassification"), 36),
    "openai/whisper-tiny": Case(transcription, auto("ForSpeechSeq2Seq"), 12),
    "facebook/wav2vec2-base-960h": Case(sound, auto("ForCTC"), 12),
    "facebook/detr-resnet-50": Case(image, auto("ForObjectDetection"), 18),
    "timm/resnet18.a1_in1k": Case(image, by_timm, 0),
}

DRAWN = (
    "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx",
)
"""The lengths of their sounds depend on their values, so they do not run."""


def is_drawn(name: str) -> bool:
    with Session(name, backend="numpy", isolate=False) as session:
        boxes = graph_svg(session.compile(), "fusion").count('class="node"')
        print(f"{name}\n    {boxes} boxes; attentions: {summary(attentions(session))}", flush=True)
    return boxes > 0


def holds(name: str) -> bool:
    case = MODELS[name]
    inputs = case.inputs(name)
    expected = case.independent(name, inputs)
    with Session(name, inputs=inputs) as session:
        outputs, decisions = session.run(inputs), attentions(session)
    error = relative_error(outputs, expected)
    print(f"{name:58} {error:.1e}  {', '.join(expected)}")
    print(f"    {case.attentions} attentions: {summary(decisions)}", flush=True)
    return error <= EXACT and len(decisions) == case.attentions


if __name__ == "__main__":
    results = [(is_drawn if x in DRAWN else holds)(x) for x in sys.argv[1:] or [*MODELS, *DRAWN]]
    sys.exit(not all(results))
