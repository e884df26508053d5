"""The peer: ONNX Runtime's WebGPU provider with its own fused operators, in its fastest mode.

That mode replays a captured graph, with validation off and every input already on the device.
Run as a script, it prints one step's median wall time in milliseconds: of SmolLM2-135M's geometry,
or of an ONNX file with static shapes.
"""

import argparse
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.sustained import sustained_ms
from rlx_studio.ir.types import Array
from rlx_studio_wgpu.runtime import lavapipe

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and read at import.
os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"

import onnx
import onnxruntime as ort
import onnxruntime_ep_webgpu as webgpu
from onnx import TensorProto, helper, numpy_helper

LAYERS, HIDDEN, FFN, HEADS, KV_HEADS, HEAD_DIM, VOCAB = 30, 576, 1536, 9, 3, 64, 49152
CAPACITY = 256
CACHE = [1, KV_HEADS, CAPACITY, HEAD_DIM]
CACHES = [f"{kind}{layer}" for layer in range(LAYERS) for kind in "kv"]

rng = np.random.default_rng(0)


class Smol:
    """SmolLM2-135M's geometry with random weights, giving the last row's logits."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def constant(self, array: Array) -> str:
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return f"w{len(self.weights) - 1}"

    def weight(self, *shape: int) -> str:
        return self.constant(rng.standard_normal(shape, np.float32) * 0.03)

    def op(self, kind: str, *inputs: str, outputs: list[str] | None = None, **settings: Any) -> str:
        outputs = outputs or [f"t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **settings))
        return outputs[0]

    def fused(self, kind: str, *inputs: str, **settings: Any) -> str:
        return self.op(kind, *inputs, domain="com.microsoft", **settings)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        return self.op("MatMul", x, self.weight(inputs, outputs))

    def add_norm(self, x: str, residual: str) -> tuple[str, str]:
        normed, summed = f"t{len(self.nodes)}", f"sum{len(self.nodes)}"
        operands, outputs = (x, residual, self.weight(HIDDEN)), [normed, "", "", summed]
        self.fused("SkipSimplifiedLayerNormalization", *operands, outputs=outputs, epsilon=1e-5)
        return normed, summed

    def serialised(self) -> bytes:
        tables = self.weight(CAPACITY, HEAD_DIM // 2), self.weight(CAPACITY, HEAD_DIM // 2)
        residual = self.op("Gather", self.weight(VOCAB, HIDDEN), "ids")
        x = self.op("SimplifiedLayerNormalization", residual, self.weight(HIDDEN), epsilon=1e-5)
        for i in range(LAYERS):
            qkv = self.linear(x, HIDDEN, (HEADS + 2 * KV_HEADS) * HEAD_DIM)
            attended = self.fused(
                "GroupQueryAttention",
                *(qkv, "", "", f"k{i}", f"v{i}", "last", "total", *tables),
                outputs=[f"a{i}", f"k{i}+", f"v{i}+"],
                num_heads=HEADS,
                kv_num_heads=KV_HEADS,
                do_rotary=1,
            )
            x, residual = self.add_norm(self.linear(attended, HIDDEN, HIDDEN), residual)
            gate = self.fused("QuickGelu", self.linear(x, HIDDEN, FFN), alpha=1.0)
            gated = self.op("Mul", gate, self.linear(x, HIDDEN, FFN))
            x, residual = self.add_norm(self.linear(gated, FFN, HIDDEN), residual)
        if self.tokens > 1:
            x = self.op("Gather", x, self.constant(np.array([self.tokens - 1], np.int32)), axis=1)
        self.op("MatMul", x, self.weight(HIDDEN, VOCAB), outputs=["logits"])

        declare, floats = helper.make_tensor_value_info, TensorProto.FLOAT
        counters = {"ids": [1, self.tokens], "last": [1], "total": [1]}
        inputs = [declare(name, TensorProto.INT32, shape) for name, shape in counters.items()]
        inputs += [declare(name, floats, CACHE) for name in CACHES]
        outputs = [declare("logits", floats, [1, 1, VOCAB])]
        outputs += [declare(f"{name}+", floats, CACHE) for name in CACHES]
        graph = helper.make_graph(self.nodes, "smol", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
        )


def open_session(model: bytes) -> Any:
    os.environ.update(lavapipe.offer_to_vulkan())
    ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.enable_mem_pattern = False
    devices = [x for x in ort.get_ep_devices() if x.ep_name == webgpu.get_ep_name()]
    fastest = {"enableGraphCapture": "1", "enableInt64": "1", "validationMode": "disabled"}
    options.add_provider_for_devices(devices[:1], fastest)
    session = ort.InferenceSession(model, options)
    if session.get_providers()[0] != webgpu.get_ep_name():
        raise RuntimeError(f"ONNX Runtime fell back to {session.get_providers()[0]}")
    return session


def decoder(tokens: int, past: int) -> tuple[Any, dict[str, Array]]:
    """The session, and what it is fed."""
    feeds: dict[str, Array] = {
        "ids": rng.integers(VOCAB, size=(1, tokens), dtype=np.int32),
        "last": np.array([past + tokens - 1], np.int32),
        "total": np.array([past + tokens], np.int32),
        **{name: rng.standard_normal(CACHE, np.float32) for name in CACHES},
    }
    return open_session(Smol(tokens).serialised()), feeds


def file_ms(path: str) -> float:
    """Of its first output alone, which is checked against ONNX Runtime on the CPU."""
    model, feeds = onnx.load(path), dict[str, Array]()
    del model.graph.output[1:]
    session = open_session(model.SerializeToString())
    for each in session.get_inputs():
        ids = each.type == "tensor(int64)"
        noise = rng.standard_normal(each.shape, np.float32)
        feeds[each.name] = rng.integers(1000, size=each.shape) if ids else noise
    milliseconds, result = step_ms(session, feeds)
    plain = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (expected,) = plain.run(None, feeds)
    np.testing.assert_allclose(result, expected, atol=1e-2 * np.abs(expected).max())
    return milliseconds


def step_ms(session: Any, feeds: Mapping[str, Array]) -> tuple[float, Array]:
    """The first output is read back. One named `x+` is written over the input `x`."""

    def on_device(array: Array) -> Any:
        value = session.create_ortvalue_from_shape_and_type(
            array.shape, array.dtype.type, "webgpu", 0
        )
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array)], [value])
        return value

    first = session.get_outputs()[0]
    result = np.zeros(first.shape, np.float32)
    held = {name: on_device(array) for name, array in {**feeds, first.name: result}.items()}
    binding, readback = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(result)
    for name in feeds:
        binding.bind_ortvalue_input(name, held[name])
    for output in session.get_outputs():
        binding.bind_ortvalue_output(output.name, held[output.name.removesuffix("+")])

    def step() -> None:
        session.run_with_iobinding(binding)
        ort.copy_tensors([held[first.name]], [readback])

    milliseconds = sustained_ms(step)
    if not result.any() or not np.isfinite(result).all():
        raise RuntimeError("ONNX Runtime's output is empty or not finite")
    return milliseconds, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--tokens", type=int, default=1)
    parser.add_argument("--past", type=int, default=128)
    given = parser.parse_args()
    print(file_ms(given.file) if given.file else step_ms(*decoder(given.tokens, given.past))[0])


if __name__ == "__main__":
    main()
