"""Bundles of the oracle's cases, and the two places that run them: bare Python, and Chromium."""

import http.server
import importlib.util
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

from rlx_studio import ModelFlow, Session, Shape
from rlx_studio.ir.target import Target
from rlx_studio.profile.targets import NamedTarget
from rlx_studio_wgpu.runtime import lavapipe
from support.oracle import Case

MODELS = ["llama", "qwen3_moe", "qwen3_5_text", "llama_gguf_q8_0", "resnet", "onnx_mlp"]

RUNNERS = Path(__file__).parents[2] / "rlx_studio" / "bundle" / "runners"
STORED = Path(__file__).parents[1] / "bundle" / "format_1"
"""A decoder as format 1 was first written, less its runners and profile. Never change it.

Its bindings hold 512 bytes, so its state is in two windows, and its logits are in three parts.
"""

NO_ADAPTER = {"backend": "numpy", "isolate": False}
QUICK = NamedTarget("a software adapter", Target(software=True))
"""A software adapter takes many seconds to compile a model's kernels for a GPU."""

CHROMIUM_FLAGS = [
    "--enable-unsafe-webgpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
_NEEDED = "numpy", "safetensors", "wgpu", "cffi", "_cffi_backend", "pycparser"


def on_each_target(names):
    """The default target is `webgpu`. Only the small ONNX file is quick to compile for it."""
    slow = {name: [] if name == "onnx_mlp" else pytest.mark.exhaustive for name in names}
    cases = [pytest.param(x, QUICK, id=x) for x in names]
    cases += [pytest.param(x, "webgpu", id=f"{x}-webgpu", marks=slow[x]) for x in names]
    return pytest.mark.parametrize(("name", "target"), cases)


def bundle_of(name, folder, profile=None, **options):
    """A chunk of 7 leaves some of every case's prompt to decode."""
    case = Case(name)
    lengths, inputs = ({"context": 80, "chunk": 7}, None) if is_decoder(case) else ({}, case.inputs)
    with Session(case.model, profile=profile, inputs=inputs, **NO_ADAPTER) as session:
        session.bundle(folder, **lengths | options).result()
    return folder


def is_decoder(case):
    return "greedy_tokens" in case.facts


def bundle_of_model(model, folder, *settings, inputs=None):
    with Session(model, inputs=inputs, **NO_ADAPTER) as session:
        for key, value in settings:
            session.profile = session.profile.with_setting(key, value)
        session.bundle(folder, target=QUICK).result()
    return folder


def bundle_with_f16_operands(folder):
    """A matmul of `x`, and then a ReLU, which would hide minus infinity."""
    flow = ModelFlow("f16").input("x", Shape([8, 16])).linear("w", True, out_features=16)
    flow.custom(lambda _, x: x.map("relu")).output("y")
    return bundle_of_model(flow, folder, ("arithmetic.matmul", "f16"))


def bundle_of_a_square(folder):
    """ONNX that squares three 64-bit integers. `rows` decides a shape, and `idle` nothing."""
    text = """<ir_version: 9, opset_import: ["": 18]>
        square (int64[3] x, int64[1] rows, float[2] idle) => (int64[N] y) {
            squares = Mul(x, x)
            y = Tile(squares, rows)
        }"""
    onnx.save(onnx.parser.parse_model(text), file := folder.with_suffix(".onnx"))
    return bundle_of_model(file, folder, inputs={"rows": np.array([1])})


def stored_logits(tokens):
    """What the model in `STORED` was made to give."""
    return sum(tokens) + len(tokens) * np.arange(132)


def inputs_and_outputs(case):
    """A decoder's bundle takes one prompt, and gives its last logits."""
    if not is_decoder(case):
        return case.inputs, case.expected
    return {"input_ids": case.inputs["input_ids"][:1]}, {"logits": case.expected["logits"][:1, -1:]}


def prompt_of(case):
    return case.inputs["input_ids"][0, : case.facts["prompt_length"]].tolist()


def zero_half_of(shard):
    data = shard.read_bytes()
    shard.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def run_bare(folder, *arguments):
    """The bundle's `run.py`, in an interpreter that can import only what it says it needs."""
    packages = folder.parent / "packages"
    if not packages.exists():
        packages.mkdir()
        for name in _NEEDED:
            origin = Path(importlib.util.find_spec(name).origin)
            path = origin.parent if origin.name == "__init__.py" else origin
            (packages / path.name).symlink_to(path)
    environment = os.environ | {"PYTHONPATH": str(packages), "NODEVICE_SELECT": "1"}
    if drivers := lavapipe.offer_to_vulkan().get("VK_ADD_DRIVER_FILES"):
        libraries = str(lavapipe.folder() / "lib")
        environment |= {"VK_DRIVER_FILES": drivers, "LD_LIBRARY_PATH": libraries}
    command = [sys.executable, "-S", folder / "run.py", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(_Files, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()
