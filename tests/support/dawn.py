"""Validates WGSL with Dawn, the WebGPU implementation in Chromium."""

from functools import cache

from rlx_studio_wgpu.runtime.adapters import choose_adapter
from rlx_studio_wgpu.runtime.library import find_library


@cache
def _device():
    return find_library("dawn").open(choose_adapter(None, "dawn")[1])


@cache
def validate(source):
    try:
        _device().create_shader_module(code=source)
    except find_library("dawn").error as error:
        raise RuntimeError(f"{error.message}\n{source}") from None
