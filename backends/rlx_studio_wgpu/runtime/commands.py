"""A workaround for wgpu-native 29.0.1.1, which leaks command buffers that are never submitted.

Studio encodes each step ahead of time, so the last one's commands never are. That release frees
only a command buffer whose flag a submit has set. Any other lives for ever, and so does every
buffer that it binds. No call sets the flag, so it is written directly, on that release alone.
The same fault in command encoders was mended by https://github.com/gfx-rs/wgpu-native/pull/542.

wgpu 0.33 bundles that release. When Studio requires a later wgpu, a test in
`tests/backends/test_platforms.py` fails until this module is deleted or shown to be still needed.
"""

from typing import Any

from rlx_studio_wgpu.runtime.library import library_of

try:
    from wgpu.backends.wgpu_native._ffi import ffi, lib_version_info
except ImportError:
    _LEAKS = False
else:
    _LEAKS = lib_version_info == (29, 0, 1, 1) and ffi.sizeof("void *") == 8

_FLAG = 16
"""Its offset in `WGPUCommandBufferImpl`, after a pointer and an id."""


def finish(encoder: Any) -> Any:
    commands = encoder.finish()
    if _LEAKS and library_of(encoder).name == "wgpu":
        ffi.cast("uint8_t *", commands._internal)[_FLAG] = 1
    return commands
