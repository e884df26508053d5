"""Adapters that give wrong results without a word, and so are refused."""

import re
from typing import Any

import wgpu

from rlx_studio_wgpu.runtime.library import library_of
from rlx_studio_wgpu.runtime.native import Dispatch, record_pass

SOUND_MESA = 26
"""Lavapipe is known to be sound from this version on. An older one is put to the test."""

_TURNS = 100_000
_COUNTING = """@group(0) @binding(0) var<storage, read_write> word: u32;
@compute @workgroup_size(1) fn main() {
    var sum = 0u;
    for (var turn = 0u; turn < word; turn++) { sum += turn & 1u; }
    word = 2u * sum;
}"""


def defect_of(handle: Any) -> str:
    """Why the adapter must not be used, or nothing."""
    info = handle.info
    version = re.search(r"Mesa (\d+)[\d.]*", info["description"])
    if info["adapter_type"] != "CPU" or not version or int(version[1]) >= SOUND_MESA:
        return ""
    if _turns_completed(handle) == _TURNS:
        return ""
    return f"{version[0]} cuts long loops short, which would give wrong results"


def _turns_completed(handle: Any) -> int:
    device, usage = library_of(handle).open(handle), wgpu.BufferUsage
    word = device.create_buffer_with_data(
        data=_TURNS.to_bytes(4, "little"), usage=usage.STORAGE | usage.COPY_SRC
    )
    module = device.create_shader_module(code=_COUNTING)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    entries = [{"binding": 0, "resource": {"buffer": word}}]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    encoder = device.create_command_encoder()
    record_pass(encoder, [Dispatch(pipeline, group, (1, 1, 1))])
    device.queue.submit([encoder.finish()])
    return int.from_bytes(device.queue.read_buffer(word), "little")
