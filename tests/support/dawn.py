"""Validates WGSL with Dawn, the WebGPU implementation in Chromium."""

from functools import cache

import pytest
from pydawn import utils, webgpu


@cache
def _device():
    """Dawn's null backend offers every feature, and needs no driver."""
    utils.supported_backends["Null"] = webgpu.WGPUBackendType_Null
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BACKEND_TYPE", "Null")
        adapter = utils.request_adapter_sync(webgpu.WGPUPowerPreference_HighPerformance)
    features = [webgpu.WGPUFeatureName_ShaderF16, webgpu.WGPUFeatureName_Subgroups]
    return utils.request_device_sync(adapter, features)


@cache
def validate(source):
    utils.create_shader_module(_device(), source)
