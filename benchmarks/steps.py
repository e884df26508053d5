"""Whole steps against the peers. Each peer has a process of its own, and the device to itself."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.loaded import Loaded, device, load

DECODER = "smollm2-135m"
ENCODERS = {"minilm-l6": "MiniLM-L6, 128 tokens", "resnet-50": "ResNet-50"}


def decoder_figures() -> Iterator[Figure]:
    what, peer = "SmolLM2-135M decode, 128 cached", _peer("ort_webgpu", "--tokens=1", "--past=128")
    if device().adapter.target.software:
        yield _ratio(what, load(DECODER, "decode"), peer, 1)
        return
    yield _ratio(what, load(DECODER, "decode"), peer, 4)
    folded = load(DECODER, "decode", on="GemvNormEpilogue")
    yield _ratio("The same with `GemvNormEpilogue`", folded, peer, None)
    peer = _peer("ort_webgpu", "--tokens=128", "--past=0")
    yield _ratio("SmolLM2-135M prefill, 128 tokens", load(DECODER, "prefill"), peer, 2)


def encoder_figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, f"{model}.onnx")) for model in ENCODERS]
        with ThreadPoolExecutor() as pool:
            exports = (f"--export={file}" for file in files)
            list(pool.map(partial(_output, "torch_cuda"), ENCODERS, exports))
        for (model, what), file in zip(ENCODERS.items(), files, strict=True):
            figure = _ratio(what, load(model), _peer("ort_webgpu", file), 1.5)
            if not math.isnan(native := _peer("torch_cuda", model)):
                figure = figure._replace(beside=f"{figure.beside}; `torch.compile` {native:.2f} ms")
            yield figure


def _ratio(what: str, loaded: Loaded, peer_ms: float, target: float | None) -> Figure:
    ms, error = loaded.wall_ms(), loaded.error()
    beside = f"{ms:.2f} ms, error {error:.0e}; ONNX Runtime {peer_ms:.2f} ms"
    return Figure(what, peer_ms / ms, "×", target, at_most=False, beside=beside)


def _peer(module: str, *arguments: str) -> float:
    return float(_output(module, *arguments).split()[-1])


def _output(module: str, *arguments: str) -> bytes:
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    return subprocess.run(command, env=quiet, stdout=subprocess.PIPE, check=True).stdout
