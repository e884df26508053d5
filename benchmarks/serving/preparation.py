"""Writing the models, and getting every contender ready, side by side."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.serving import llama_file, portable, studio
from benchmarks.serving.contender import Contender, NoTimeError, Timing
from benchmarks.serving.workloads import (
    LLAMA,
    LLAMA_CPP,
    ONNX_RUNTIME,
    PYTORCH,
    Q4_FILE,
    SMOLLM,
    Workload,
)

Field = dict[str, Contender | NoTimeError]
"""A workload's contenders by name. One that could not get ready has left the reason."""


def _write_model(model: str, folder: Path) -> None:
    if model.endswith(".gguf"):
        llama_file.write(folder / model, LLAMA, quantised=model == Q4_FILE)
    elif model != SMOLLM:
        built, _ = import_module("benchmarks.torch_cuda").MODELS[model]()
        built.save_pretrained(folder / model)


def _pytorch(workload: Workload, folder: Path) -> Timing | None:
    """Only its own process imports it."""
    from benchmarks.serving.pytorch import prepare

    return prepare(workload, folder)


def prepare_all(
    workloads: list[Workload], folder: Path, patience: float, stack: ExitStack
) -> dict[str, Field]:
    start = time.monotonic()

    def ready(contender: Contender) -> Contender | NoTimeError:
        stack.callback(contender.end)
        try:
            contender.await_ready(start + patience)
        except NoTimeError as failure:
            return failure
        return contender

    def field(workload: Workload) -> Field:
        written = files[workload.model].result()
        calls: dict[str, tuple[Any, ...]]
        calls = {x.backend: (studio.prepare, workload, x) for x in workload.options}
        peers = {LLAMA_CPP: portable.llama_cpp, ONNX_RUNTIME: portable.onnx_runtime}
        calls |= {name: (peers[name], workload) for name in workload.peers if name in peers}
        if workload.model != SMOLLM:
            calls[PYTORCH] = _pytorch, workload
        if isinstance(written, NoTimeError):
            return dict.fromkeys(calls, written)
        started = {name: Contender(*call, folder) for name, call in calls.items()}
        waited = {name: ready(contender) for name, contender in started.items()}
        print(f"{workload.title}: prepared in {time.monotonic() - start:.0f} s", file=sys.stderr)
        return waited

    with ThreadPoolExecutor(2 * len(workloads)) as pool:
        models = {workload.model for workload in workloads}
        files = {x: pool.submit(ready, Contender(_write_model, x, folder)) for x in models}
        return dict(zip((x.name for x in workloads), pool.map(field, workloads), strict=True))
