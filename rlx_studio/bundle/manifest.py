"""The manifest: rendered programs as numbered buffers, kernels and launches.

docs/bundles.md defines it. It is under the promise on stored files: add keys, and change none.
"""

import json
import re
from collections.abc import Hashable, Mapping
from typing import Any

from rlx_studio.ir.program import BufferKind, Output
from rlx_studio.ir.rendered import RenderedKernel, RenderedProgram
from rlx_studio.ir.weight_layout import WeightLayout, padded

FORMAT_KEY, FORMAT = "bundle_format", 1

Record = dict[str, Any]

MATRICES = "chromium-experimental-subgroup-matrix"

_FEATURES = {
    "shader-f16": r"enable f16;",
    "subgroups": r"\bsubgroup(_size|[A-Z])",
    MATRICES: r"\bsubgroup_matrix",
}
"""What shows that code needs each. The code decides, since it may have been edited."""


class Manifest:
    """The programs that are added share their weights, their state and their temporaries."""

    def __init__(self) -> None:
        self.weights: dict[WeightLayout, int] = {}
        """The buffer of each."""
        self.files: dict[str, str] = {}
        """Each shader, by its path."""
        self._buffers: dict[Hashable, Record] = {}
        self._numbers: dict[Hashable, int] = {}
        self._kernels: dict[RenderedKernel, int] = {}
        self._kernel_records: list[Record] = []
        self._limits: dict[str, int] = {}

    def add(self, name: str, program: RenderedProgram, ids: Mapping[str, range]) -> Record:
        """A program's entry. `ids` has those that each input may look up."""
        numbers = [self._buffer(name, program, x) for x in range(len(program.buffers))]
        threads = program.target.workgroup_threads
        self._need(maxComputeInvocationsPerWorkgroup=threads, maxComputeWorkgroupSizeX=threads)
        launches = []
        for launch in program.launches:
            bound = program.bound_ranges(launch)
            bindings = [[numbers[x.buffer], x.span.start, padded(len(x.span))] for x in bound]
            self._need(maxStorageBufferBindingSize=max(size for *_, size in bindings))
            kernel = self._kernel(program.kernels[launch.kernel], launch.name)
            place = {"name": launch.name, "scope": launch.scope}
            launches.append(place | {"kernel": kernel, "bindings": bindings})
        inputs = {
            x.name: {"dtype": x.type.format.numpy.name, "shape": x.type.shape, "buffer": number}
            | (_id_range(ids[x.name]) if x.name in ids else {})
            for x, number in zip(program.buffers, numbers, strict=True)
            if x.kind is BufferKind.INPUT
        }
        parts: dict[str, list[Output]] = {}
        for output in program.outputs:
            parts.setdefault(output.name, []).append(output._replace(buffer=numbers[output.buffer]))
        outputs = {name: _output(each) for name, each in parts.items()}
        f16 = any(kernel.rounds_operands for kernel in program.kernels)
        return {"f16_operands": f16, "inputs": inputs, "outputs": outputs, "launches": launches}

    def shared(self) -> Record:
        """The entries that the programs refer to, and what they ask of a device."""
        code = "\n".join(self.files.values())
        features = [name for name, sign in _FEATURES.items() if re.search(sign, code)]
        return {
            "requires": {"features": features, "limits": self._limits},
            "buffers": list(self._buffers.values()),
            "kernels": self._kernel_records,
        }

    def _buffer(self, program_name: str, program: RenderedProgram, index: int) -> int:
        buffer = program.buffers[index]
        key: Hashable = program_name, index
        name, kind, nbytes = buffer.name, buffer.kind, buffer.type.nbytes
        if buffer.weight:
            key = layout = WeightLayout(buffer.weight, buffer.type)
            self.weights.setdefault(layout, len(self._buffers))
        elif kind is BufferKind.STATE:
            key = buffer.name
        elif buffer.slot is not None:
            key, name, nbytes = buffer.slot, f"slot{buffer.slot}", program.slots[buffer.slot]
        record = self._buffers.setdefault(key, {"name": name, "kind": kind.value, "bytes": 0})
        record["bytes"] = max(record["bytes"], padded(nbytes))
        self._need(maxBufferSize=record["bytes"])
        return self._numbers.setdefault(key, len(self._numbers))

    def _kernel(self, kernel: RenderedKernel, name: str) -> int:
        if kernel not in self._kernels:
            number = self._kernels[kernel] = len(self._kernels)
            stem = re.sub(r"\W+", "_", name, flags=re.ASCII)[:40].strip("_")
            file, source = f"kernels/{number:03}_{stem}.wgsl", kernel.source
            self.files[file] = source.text
            writes = [x.written for x in kernel.bindings]
            self._kernel_records.append({"file": file, "grid": source.grid, "writes": writes})
            self._need(
                maxStorageBuffersPerShaderStage=len(writes),
                maxComputeWorkgroupStorageSize=source.workgroup_bytes,
                maxComputeWorkgroupsPerDimension=max(source.grid),
            )
        return self._kernels[kernel]

    def _need(self, **limits: int) -> None:
        for name, value in limits.items():
            self._limits[name] = max(value, self._limits.get(name, 0))


def format_manifest(value: object, indent: str = "") -> str:
    """With a line for each buffer, kernel and launch, so that it can be read and compared."""
    inner = indent + " "
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + json.dumps(x) for x in value) + f"\n{indent}]"
    if isinstance(value, dict) and value:
        members = (
            f"{inner}{json.dumps(key)}: {format_manifest(x, inner)}" for key, x in value.items()
        )
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    return json.dumps(value)


def _id_range(ids: range) -> Record:
    return {"ids": ids.stop} | ({"least_id": ids.start} if ids.start else {})


def _output(parts: list[Output]) -> Record:
    """The parts of one output lie side by side along its last axis."""
    first, widths = parts[0].type, [(x.type.shape or (1,))[-1] for x in parts]
    return {
        "dtype": first.format.numpy.name,
        "shape": first.shape and (*first.shape[:-1], sum(widths)),
        "parts": [{"buffer": x.buffer, "width": n} for x, n in zip(parts, widths, strict=True)],
    }
