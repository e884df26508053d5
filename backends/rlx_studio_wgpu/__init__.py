"""Prints kernels as WGSL and runs them through wgpu or Dawn, on Vulkan, Metal or DX12."""

from rlx_studio_wgpu.backend import DawnBackend, WgpuBackend

__all__ = ["DawnBackend", "WgpuBackend"]
