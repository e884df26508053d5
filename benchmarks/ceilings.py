"""What plain WGSL, written by hand, reaches on this adapter. None of Studio's code runs here."""

import statistics
import time
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import wgpu

from rlx_studio.ir.types import Array
from rlx_studio_wgpu.runtime.adapters import choose_adapter
from rlx_studio_wgpu.runtime.native import nanoseconds_per_tick

_COPY = """
@group(0) @binding(0) var<storage, read> x: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3u) {
  let i = id.y * 262144u + id.x;
  y[i] = x[i];
}"""


def copy_bytes_per_second() -> float:
    """Bytes read plus bytes written."""
    values = np.random.default_rng(0).random(1 << 27, np.float32)
    seconds, copied = _run(_COPY, [values], (1024, values.size >> 20))
    np.testing.assert_array_equal(copied, values)
    return 2 * values.nbytes / seconds


def gemm_operations_per_second(size: int) -> float:
    """A workgroup has a 128 × 128 tile and a thread 8 × 8 of it. The left side comes transposed."""
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    seconds, c = _run(_gemm(size), [a, b], (size // 128, size // 128))
    np.testing.assert_allclose(c[:64], a.T[:64] @ b, atol=1e-2)
    return 2 * size**3 / seconds


def _gemm(size: int) -> str:
    cells, pitch = list(product(range(8), range(2))), size // 4
    updates = "".join(f"c{i}_{j} += a{i // 4}[{i % 4}] * b{j};" for i, j in cells)
    steps = "".join(
        f"""{{ let a0 = near_a[{k}u + y]; let a1 = near_a[{k + 16}u + y];
            let b0 = near_b[{k}u + x]; let b1 = near_b[{k + 16}u + x]; {updates} }}"""
        for k in range(0, 256, 32)
    )
    stores = "".join(
        f"c[(top + {i // 4 * 64 + i % 4}u) * {pitch}u + tile.x * 32u + {j * 16}u + x] = c{i}_{j};"
        for i, j in cells
    )
    return f"""
@group(0) @binding(0) var<storage, read> a: array<vec4f>;
@group(0) @binding(1) var<storage, read> b: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> c: array<vec4f>;
var<workgroup> near_a: array<vec4f, 256>;
var<workgroup> near_b: array<vec4f, 256>;
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_index) thread: u32) {{
  let x = thread % 16u; let y = thread / 16u; let top = tile.y * 128u + y * 4u;
  {"".join(f"var c{i}_{j} = vec4f();" for i, j in cells)}
  for (var k = 0u; k < {size}u; k += 8u) {{
    let at = (k + thread / 32u) * {pitch}u + thread % 32u;
    near_a[thread] = a[at + tile.y * 32u]; near_b[thread] = b[at + tile.x * 32u];
    workgroupBarrier(); {steps} workgroupBarrier();
  }}
  {stores}
}}"""


def _run(code: str, inputs: Sequence[Array], grid: tuple[int, int]) -> tuple[float, Array]:
    """A launch's seconds on the device once the clocks have risen, and its result."""
    device = choose_adapter(None)[1].request_device_sync(required_features=["timestamp-query"])
    usage, repeats = wgpu.BufferUsage, 4
    buffers = [device.create_buffer_with_data(data=x, usage=usage.STORAGE) for x in inputs]
    buffers.append(
        device.create_buffer(size=inputs[0].nbytes, usage=usage.STORAGE | usage.COPY_SRC)
    )
    module = device.create_shader_module(code=code)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    entries = [{"binding": i, "resource": {"buffer": x}} for i, x in enumerate(buffers)]
    bound = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    queries = device.create_query_set(type="timestamp", count=2)
    ticks = device.create_buffer(size=16, usage=usage.QUERY_RESOLVE | usage.COPY_SRC)
    ends: dict[str, Any] = {"beginning_of_pass_write_index": 0, "end_of_pass_write_index": 1}

    spans, deadline = list[int](), time.perf_counter() + 2
    while len(spans) < 2 or time.perf_counter() < deadline:
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass(timestamp_writes={"query_set": queries, **ends})
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, bound)
        for _ in range(repeats):
            compute.dispatch_workgroups(*grid)
        compute.end()
        encoder.resolve_query_set(queries, 0, 2, ticks, 0)
        device.queue.submit([encoder.finish()])
        spans.append(int(np.diff(np.frombuffer(device.queue.read_buffer(ticks), np.uint64))[0]))
    nanoseconds = statistics.median(spans[len(spans) // 2 :]) * (nanoseconds_per_tick(device) or 1)
    result = np.frombuffer(device.queue.read_buffer(buffers[-1]), np.float32)
    return nanoseconds * 1e-9 / repeats, result.reshape(inputs[0].shape)
