"""ONNX files from both of torch's exporters, and the two small networks made for them."""

# mypy: allow-subclassing-any

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from draws import Draw, Subject
from reference import Recipe, Result, forward, versions
from text_encoders import bert
from torch import Tensor, nn


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first = _conv_norm(inputs, outputs, 3, stride)
        self.second = _conv_norm(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else _conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


class ConvNet(nn.Module):
    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(_conv_norm(3, widths[0], 5, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential(*map(ResidualBlock, widths, widths[1:]))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(widths[-1], classes)

    def forward(self, pixel_values: Tensor) -> Tensor:
        return self.classifier(self.pool(self.blocks(self.stem(pixel_values))).flatten(1))


class SpelledOutNorm(nn.Module):
    """Layer normalisation in elementary operations."""

    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.pow(2).mean(-1, keepdim=True)
        return centred / (variance + self.eps).sqrt() * self.weight + self.bias


class SpelledOutBlock(nn.Module):
    """A pre-norm residual MLP whose tanh-GELU is in elementary operations."""

    def __init__(self, width: int, inner: int, eps: float) -> None:
        super().__init__()
        self.norm = SpelledOutNorm(width, eps)
        self.up = nn.Linear(width, inner)
        self.down = nn.Linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        h = self.up(self.norm(x))
        gate = torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h.pow(3)))
        return x + self.down(0.5 * h * (1 + gate))


class SpelledOutMlp(nn.Module):
    def __init__(self, width: int, inner: int, layers: int, classes: int, eps: float) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(SpelledOutBlock(width, inner, eps) for _ in range(layers)))
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        logits = self.head(self.blocks(x))
        weights = (logits - logits.amax(-1, keepdim=True)).exp()
        return {"logits": logits, "probabilities": weights / weights.sum(-1, keepdim=True)}


def convnet(draw: Draw) -> Subject:
    stem = draw.between(7, 13)
    widths = [stem, stem, draw.between(15, 22), draw.between(25, 37)]
    pixels = draw.normal(draw.batch(), 3, draw.between(33, 55), draw.between(33, 55))
    return Subject(ConvNet(widths, draw.between(7, 19)), {"pixel_values": pixels}, ("logits",))


def mlp(draw: Draw) -> Subject:
    width, inner, classes = draw.odd(23, 53), draw.between(61, 131), draw.between(7, 19)
    model = SpelledOutMlp(width, inner, draw.between(2, 3), classes, draw.eps())
    x = draw.normal(draw.batch(), draw.between(5, 19), width)
    return Subject(model, {"x": x}, ("logits", "probabilities"))


def traced(subject: Subject, folder: Path, *, opset: int) -> Result:
    """Fixed shapes, by the TorchScript exporter, with nothing folded."""
    torch.onnx.export(
        subject.model.eval(),
        tuple(subject.inputs.values()),
        folder / "model.onnx",
        input_names=list(subject.inputs),
        output_names=list(subject.outputs),
        opset_version=opset,
        do_constant_folding=False,
        dynamo=False,
    )
    return _evaluate_file(subject, folder / "model.onnx", exporter="torchscript")


def dynamic(subject: Subject, folder: Path, *, opset: int) -> Result:
    """Symbolic `batch` and `sequence` axes, exported at another shape than the case's own."""
    subject.model.set_attn_implementation("eager")
    example = {name: value.repeat(2, 1)[:, 1:].clone() for name, value in subject.inputs.items()}
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence")}
    torch.onnx.export(
        subject.model.eval(),
        (),
        folder / "model.onnx",
        kwargs=example,
        output_names=list(subject.outputs),
        dynamic_shapes=dict.fromkeys(example, axes),
        opset_version=opset,
        external_data=False,
        dynamo=True,
        verbose=False,
    )
    return _evaluate_file(subject, folder / "model.onnx", exporter="dynamo")


def _evaluate_file(subject: Subject, path: Path, *, exporter: str) -> Result:
    model = onnx.load(path)
    _drop_annotations(model.graph)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feeds = {name: value.numpy() for name, value in subject.inputs.items()}
    expected = dict(zip(subject.outputs, runtime.run(subject.outputs, feeds), strict=True))
    for name, from_torch in forward(subject).items():
        np.testing.assert_allclose(expected[name], from_torch, rtol=1e-4, atol=1e-4)

    details: dict[str, Any] = {
        "class": type(subject.model).__name__,
        "library": "onnxruntime",
        "versions": versions("onnxruntime", "onnx", "torch"),
        "format": "onnx",
        "exporter": exporter,
        "opset": next(entry.version for entry in model.opset_import if not entry.domain),
        "operators": sorted({node.op_type for node in model.graph.node}),
    }
    return Result(expected, details)


def _drop_annotations(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which name files of the exporting computer."""
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for item in (graph, *graph.node, *values):
        item.ClearField("doc_string")
        item.ClearField("metadata_props")


CASES = {
    "onnx_bert": Recipe(bert, partial(dynamic, opset=20)),
    "onnx_convnet": Recipe(convnet, partial(traced, opset=17)),
    "onnx_mlp": Recipe(mlp, partial(traced, opset=13)),
}
