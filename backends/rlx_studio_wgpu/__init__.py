"""Prints kernels as WGSL and runs them through wgpu, on Vulkan, Metal or DX12."""

from rlx_studio_wgpu.backend import WgpuBackend

__all__ = ["WgpuBackend"]
