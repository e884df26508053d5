"""Commands that are freed even if never submitted, as those for the step after the last are not.

One release of wgpu-native frees only a command buffer whose flag a submit has set. Any other lives
for ever, and so does every buffer that it binds. No call sets the flag, so it is written directly.
"""

from typing import Any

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
    if _LEAKS:
        ffi.cast("uint8_t *", commands._internal)[_FLAG] = 1
    return commands
