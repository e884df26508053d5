# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "safetensors", "wgpu>=0.33,<0.34"]
# ///
"""Runs the bundle in this folder on a GPU. With no arguments, it checks the bundle's sample.

As a module: `model = run.load(folder)`, then `model.run(arrays)` or `model.generate(tokens, n)`.
"""

import argparse
import json
import math
import re
import sys
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import wgpu
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file
from wgpu.backends.wgpu_native._ffi import ffi, lib
from wgpu.backends.wgpu_native.extras import set_instance_extras

FORMAT = 1
HERE = Path(__file__).parent
SPIN_SECONDS = 0.005
"""How long a result is polled for without a pause. A thread that sleeps wakes late."""
THREADS, BYTES_PER_THREAD = 8, 2 << 20

Array = NDArray[Any]
Record = dict[str, Any]
Usage = wgpu.BufferUsage

_threads = ThreadPoolExecutor(THREADS)


class BundleError(Exception):
    """The bundle, the input or the device is at fault, as the message says."""


def load(folder: str | Path = HERE, adapter: Any = None) -> "Model":
    """On one of wgpu's adapters, or else on the fastest."""
    with _opening(path := Path(folder, "manifest.json")):
        manifest = json.loads(path.read_bytes())
        if (format := manifest["bundle_format"]) != FORMAT:
            raise BundleError(f"the bundle has format {format}, and this runner reads {FORMAT}")
        with _device_faults():
            device = _open_device(adapter or _best_adapter(), manifest["requires"])
            return Model(Path(folder), manifest, device)


class Model:
    """A bundle on a device. It runs one step at a time."""

    def __init__(self, folder: Path, manifest: Record, device: Any) -> None:
        self.folder, self.manifest, self.device = folder, manifest, device
        usage = Usage.STORAGE | Usage.COPY_SRC | Usage.COPY_DST
        self.buffers = [
            device.create_buffer(size=x["bytes"], usage=usage) for x in manifest["buffers"]
        ]
        self.position = device.create_buffer(size=16, usage=Usage.UNIFORM | Usage.COPY_DST)
        for shard in manifest["shards"]:
            self._upload(folder / shard["file"], shard["bytes"])
        self.pipelines = [self._pipeline(kernel) for kernel in manifest["kernels"]]
        self.programs = {name: Program(self, x) for name, x in manifest["programs"].items()}

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs. A decoder takes `input_ids` of any length, and gives the last logits."""
        if "decoder" not in self.manifest:
            self.reset()
            fixed = self.manifest["programs"]["main"].get("fixed_inputs", {})
            return self.programs["main"].step(_without_fixed(inputs, fixed))
        _require_names(inputs, ["input_ids"])
        ids = np.asarray(inputs["input_ids"])
        if ids.ndim != 2 or len(ids) != 1:
            raise BundleError(f"input 'input_ids' has shape {list(ids.shape)}, not [1, tokens]")
        return self._prompt(ids[0].tolist(), 1)

    def generate(self, tokens: Sequence[int], count: int, stop: Collection[int] = ()) -> list[int]:
        """The next `count` tokens, or those up to one in `stop`."""
        if "decoder" not in self.manifest:
            raise BundleError("this model is not a decoder, so it cannot generate")
        if count < 1:
            raise BundleError(f"the number of new tokens must be at least 1, not {count}")
        new = [_next_token(self._prompt(tokens, count))]
        while len(new) < count and new[-1] not in stop:
            position = len(tokens) + len(new) - 1
            outputs = self.programs["decode"].step({"input_ids": [new[-1:]]}, position)
            new.append(_next_token(outputs))
        return new

    def check(self) -> float:
        """The sample's error: the largest difference, as a fraction of the largest value."""
        with _opening(path := self.folder / self.manifest["sample"]["file"]):
            sample = load_file(path)
        given, wanted = (
            {name.removeprefix(side): x for name, x in sample.items() if name.startswith(side)}
            for side in ("input/", "output/")
        )
        outputs = self.run(given)
        return max(_error(outputs[name], x) for name, x in wanted.items())

    def reset(self) -> None:
        """Zero the state, such as a decoder's caches."""
        with _device_faults():
            encoder = self.device.create_command_encoder()
            for buffer, record in zip(self.buffers, self.manifest["buffers"], strict=True):
                if record["kind"] == "state":
                    encoder.clear_buffer(buffer)
            self.device.queue.submit([encoder.finish()])

    def close(self) -> None:
        """Let the GPU's memory go. wgpu never would, as commands are encoded ahead of time."""
        for buffer in self.buffers:
            buffer.destroy()

    def _prompt(self, tokens: Sequence[int], count: int) -> dict[str, Array]:
        """Whole chunks go through prefill, and the rest through decode."""
        context, chunk = (self.manifest["decoder"][x] for x in ("context", "chunk"))
        if not len(tokens):
            raise BundleError("the prompt is empty")
        if len(tokens) + count - 1 > context:
            raise BundleError(
                f"a prompt of {len(tokens)} tokens and {count} more is past the bundle's"
                f" context of {context}"
            )
        self.reset()
        at = 0
        while at < len(tokens):
            phase, length = ("prefill", chunk) if len(tokens) - at >= chunk else ("decode", 1)
            outputs = self.programs[phase].step({"input_ids": [tokens[at : at + length]]}, at)
            at += length
        return outputs

    def _upload(self, path: Path, size: int) -> None:
        with _opening(path):
            if (found := path.stat().st_size) != size:
                raise BundleError(f"{path} has {found} bytes, not {size}; copy it again")
            tensors = load_file(path)
        for name, data in tensors.items():
            buffer, offset = map(int, name.split("@"))
            self.device.queue.write_buffer(self.buffers[buffer], offset, data)
        self.device.queue.submit([])  # Or every shard would wait in memory for the first step.
        self.device.queue.on_submitted_work_done_sync()

    def _pipeline(self, kernel: Record) -> tuple[Any, Any]:
        with _opening(path := self.folder / kernel["file"]):
            code = path.read_text("utf-8").replace("enable subgroups;", "")  # wgpu rejects it.
        kinds = ["storage" if written else "read-only-storage" for written in kernel["writes"]]
        entries = [
            {"binding": slot, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for slot, kind in enumerate([*kinds, "uniform"])
        ]
        layout = self.device.create_bind_group_layout(entries=entries)
        return layout, self.device.create_compute_pipeline(
            layout=self.device.create_pipeline_layout(bind_group_layouts=[layout]),
            compute={"module": self.device.create_shader_module(label=path.name, code=code)},
        )


class Program:
    """One step: its inputs go up, its launches run as a single pass, and its outputs come down."""

    def __init__(self, model: Model, record: Record) -> None:
        self.inputs, self.outputs = record["inputs"], record["outputs"]
        self._device, self._f16_operands = model.device, record.get("f16_operands")
        self._launches = [_bind(model, launch) for launch in record["launches"]]
        up = [(model.buffers[x["buffer"]], math.prod(x["shape"])) for x in self.inputs.values()]
        down = [
            (model.buffers[part["buffer"]], math.prod(x["shape"][:-1]) * part["width"])
            for x in self.outputs.values()
            for part in x["parts"]
        ]
        self._up = Transfer(model.device, [*up, (model.position, 1)], upward=True)
        self._down = Transfer(model.device, down, upward=False)
        self._ahead = deque[Future[Any]]()
        self._encode_ahead()

    def step(self, inputs: Mapping[str, ArrayLike], position: int = 0) -> dict[str, Array]:
        """`position` is how many tokens the state holds already."""
        _require_names(inputs, self.inputs)
        arrays = [_conform(name, x, np.asarray(inputs[name])) for name, x in self.inputs.items()]
        arrays.append(np.array(position, np.int32))
        with _device_faults():
            with self._up.mapped() as pieces:
                for piece, array in zip(pieces, arrays, strict=True):
                    _copy(piece.view(array.dtype), array.ravel())
            self._device.queue.submit([self._ahead.popleft().result()])
            self._encode_ahead()
            with self._down.mapped() as pieces:
                outputs = {name: _joined(x, pieces) for name, x in self.outputs.items()}
        for name, record in self.outputs.items():
            if record.get("guard") and outputs.pop(name).any():
                raise BundleError(f"these inputs cannot be computed exactly: {name}")
        if self._f16_operands and any(np.isnan(x.max()) for x in outputs.values()):
            raise BundleError("an output holds NaN, as when an operand is beyond f16's range")
        return outputs

    def _encode_ahead(self) -> None:
        """Commands hold no input and no position, so they are made while the GPU works. Another
        thread has a whole step's time to finish them."""
        while len(self._ahead) < 2:
            self._ahead.append(_threads.submit(self._recorded().finish))

    def _recorded(self) -> Any:
        """A launch takes a GPU less time than wgpu's wrappers cost, so this calls its C library."""
        encoder = self._device.create_command_encoder()
        self._up.record(encoder)
        compute_pass = encoder.begin_compute_pass()
        handle, no_offsets = compute_pass._internal, ffi.NULL
        set_pipeline = lib.wgpuComputePassEncoderSetPipeline
        set_bind_group = lib.wgpuComputePassEncoderSetBindGroup
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        for pipeline, group, grid in self._launches:
            set_pipeline(handle, pipeline._internal)
            set_bind_group(handle, 0, group._internal, 0, no_offsets)
            dispatch(handle, *grid)
        compute_pass.end()
        self._down.record(encoder)
        return encoder


class Transfer:
    """Copies words to or from some of the device's buffers, through one that the host can map."""

    def __init__(self, device: Any, ends: list[tuple[Any, int]], upward: bool) -> None:
        """Each of `ends` is a buffer and a number of words."""
        *starts, words = accumulate((count for _, count in ends), initial=0)
        usage = Usage.MAP_WRITE | Usage.COPY_SRC if upward else Usage.MAP_READ | Usage.COPY_DST
        self._device, self._upward = device, upward
        self._host = device.create_buffer(size=4 * words, usage=usage)
        self._pieces = [(*end, start) for end, start in zip(ends, starts, strict=True)]
        statuses = self._statuses = list[int]()
        signature = "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)"
        self._callback = ffi.callback(signature, lambda status, *_: statuses.append(status))
        fields = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": self._callback}
        self._on_mapped = ffi.new("WGPUBufferMapCallbackInfo *", fields)

    def record(self, encoder: Any) -> None:
        for buffer, count, start in self._pieces:
            there, here = (buffer, 0), (self._host, 4 * start)
            source, target = (here, there) if self._upward else (there, here)
            encoder.copy_buffer_to_buffer(*source, *target, 4 * count)

    @contextmanager
    def mapped(self) -> Iterator[Iterator[Array]]:
        """The words for each buffer, once the device is done with them."""
        handle, size = self._host._internal, self._host.size
        mode = wgpu.MapMode.WRITE if self._upward else wgpu.MapMode.READ
        self._statuses.clear()
        lib.wgpuBufferMapAsync(handle, mode, 0, size, self._on_mapped[0])
        try:
            self._wait()
            memory = ffi.buffer(lib.wgpuBufferGetMappedRange(handle, 0, size), size)
            yield (np.frombuffer(memory, np.uint32, count, 4 * at) for _, count, at in self._pieces)
        finally:
            lib.wgpuBufferUnmap(handle)

    def _wait(self) -> None:
        began = time.perf_counter()
        while not self._statuses:
            if (waited := time.perf_counter() - began) > SPIN_SECONDS:
                time.sleep(waited / 100)
            lib.wgpuDevicePoll(self._device._internal, False, ffi.NULL)
        if self._statuses != [lib.WGPUMapAsyncStatus_Success]:
            raise BundleError("the device was lost")


def _bind(model: Model, launch: Record) -> tuple[Any, Any, list[int]]:
    """A launch's pipeline, bind group and grid."""
    layout, pipeline = model.pipelines[launch["kernel"]]
    resources = [
        {"buffer": model.buffers[buffer], "offset": offset, "size": size}
        for buffer, offset, size in launch["bindings"]
    ]
    bound = enumerate([*resources, {"buffer": model.position}])
    entries = [{"binding": slot, "resource": resource} for slot, resource in bound]
    group = model.device.create_bind_group(layout=layout, entries=entries)
    return pipeline, group, model.manifest["kernels"][launch["kernel"]]["grid"]


def _joined(output: Record, pieces: Iterator[Array]) -> Array:
    """An output from the next pieces. Its parts lie side by side along its last axis."""
    whole = np.empty(output["shape"], output["dtype"])
    rows, column = whole.reshape(math.prod(whole.shape[:-1]), -1), 0
    for width in (part["width"] for part in output["parts"]):
        _copy(rows[:, column : column + width], next(pieces).view(whole.dtype).reshape(-1, width))
        column += width
    return whole


def _copy(target: Array, source: Array) -> None:
    """The bus is several times as fast as one core, so threads share a large copy."""
    if (shares := min(THREADS, source.nbytes // BYTES_PER_THREAD)) > 1:
        list(_threads.map(np.copyto, *(np.array_split(x, shares) for x in (target, source))))
    else:
        np.copyto(target, source)


def _best_adapter() -> Any:
    with suppress(RuntimeError):  # wgpu has been started already.
        set_instance_extras(backends=["Vulkan", "Metal", "DX12"])
    try:
        return wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError:
        raise BundleError("there is no Vulkan, Metal or DX12 adapter here") from None


def _open_device(adapter: Any, requires: Record) -> Any:
    """The manifest has WebGPU's names, which wgpu spells a little differently."""
    features = ["subgroup" if name == "subgroups" else name for name in requires["features"]]
    lacks = [f"the feature {name}" for name in features if name not in adapter.features]
    for name, needed in requires["limits"].items():
        if (limit := adapter.limits[re.sub("(?=[A-Z])", "-", name).lower()]) < needed:
            lacks.append(f"a {name} of {needed} (it has {limit})")
    if lacks:
        raise BundleError(f"{adapter.info['device']} lacks {' and '.join(lacks)}")
    return adapter.request_device_sync(required_features=features)


def _require_names(given: Collection[str], needed: Collection[str]) -> None:
    if set(given) != set(needed):
        raise BundleError(f"the inputs must be {list(needed)}, not {list(given)}")


def _without_fixed(inputs: Mapping[str, ArrayLike], fixed: Record) -> dict[str, ArrayLike]:
    """No kernel reads these. Some were compiled in, and so must have the same values."""
    for name in fixed.keys() & inputs.keys():
        if fixed[name] not in (None, np.ravel(inputs[name]).tolist()):
            raise BundleError(f"the bundle was compiled for input {name!r} to be {fixed[name]}")
    return {name: x for name, x in inputs.items() if name not in fixed}


def _conform(name: str, record: Record, array: Array) -> Array:
    if list(array.shape) != record["shape"]:
        raise BundleError(f"input {name!r} has shape {list(array.shape)}, not {record['shape']}")
    if array.dtype.kind not in "biuf":
        raise BundleError(f"input {name!r} must hold real numbers, not {array.dtype}")
    with np.errstate(invalid="ignore"):
        held = np.ascontiguousarray(array, record["dtype"])
    if held.dtype.kind != "f" and (held != array).any():
        raise BundleError(f"input {name!r} must hold whole numbers that fit {held.dtype}")
    least = record.get("least_id", 0)
    if "ids" in record and not least <= held.min() <= held.max() < record["ids"]:
        raise BundleError(f"input {name!r} must hold ids from {least} to {record['ids'] - 1}")
    return held


def _next_token(outputs: dict[str, Array]) -> int:
    """The one that the device drew, if the profile samples there, or else the likeliest."""
    logits = outputs["logits"][0, -1]
    if not np.isfinite(logits.max()):
        raise BundleError("the model's logits are not finite")
    return int(outputs["next_token"].item() if "next_token" in outputs else logits.argmax())


def _error(got: Array, wanted: Array) -> float:
    differs = got != wanted
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) or 1
    apart = np.abs(got[differs].astype(float) - wanted[differs]).max(initial=0)
    return math.inf if np.isnan(apart) else float(apart / scale)


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BundleError(f"cannot open {path}: {error.strerror or error}") from error
    except (EOFError, LookupError, TypeError, ValueError, SafetensorError, BadZipFile) as error:
        raise BundleError(f"{path} is damaged, or of another kind: {error}") from error


@contextmanager
def _device_faults() -> Iterator[None]:
    try:
        yield
    except wgpu.GPUError as error:
        raise BundleError(f"the device failed: {' '.join(error.message.split())}") from error


def token_ids(text: str) -> list[int]:
    return [int(word) for word in text.replace(",", " ").split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--inputs", type=Path, metavar="IN.npz", help="run on these arrays")
    what.add_argument("--tokens", type=token_ids, metavar="1,2,3", help="continue this prompt")
    parser.add_argument("--out", type=Path, metavar="OUT.npz", help="where --inputs' results go")
    parser.add_argument("--max-new", type=int, default=32, metavar="N", help="how many new tokens")
    arguments = parser.parse_args()
    if bool(arguments.inputs) != bool(arguments.out):
        parser.error("--inputs and --out go together")
    model = load()
    if arguments.tokens is not None:
        print(*model.generate(arguments.tokens, arguments.max_new), sep=",")
    elif arguments.inputs:
        with _opening(arguments.inputs), np.load(arguments.inputs) as archive:
            inputs = dict(archive)
        outputs: Record = model.run(inputs)
        with _opening(arguments.out), arguments.out.open("wb") as file:
            np.savez(file, **outputs)
    else:
        error, bound = model.check(), model.manifest["sample"]["bound"]
        verdict = f"the sample's error is {error:.1e}, and the bound {bound:.1e}"
        if error > bound:
            raise BundleError(verdict)
        print(f"On {model.device.adapter.info['device']}, {verdict}.")


if __name__ == "__main__":
    try:
        main()
    except BundleError as fault:
        sys.exit(f"run.py: {fault}")
