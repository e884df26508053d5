"""The UUIDs of Vulkan's devices, which tell equal cards apart. wgpu does not pass them on."""

import ctypes
import sys
from ctypes import Structure, byref, c_char, c_uint8, c_uint32, c_uint64, c_void_p
from uuid import UUID

from rlx_studio.errors import StudioError

_VULKAN_1_1 = 1 << 22 | 1 << 12
_APPLICATION_INFO, _INSTANCE_INFO, _PROPERTIES_2, _ID_PROPERTIES = 0, 1, 1000059001, 1000071004


_HEAD = ("type", c_uint32), ("next", c_void_p)


class _ApplicationInfo(Structure):
    _fields_ = (
        *_HEAD,
        ("name", c_void_p),
        ("version", c_uint32),
        ("engine", c_void_p),
        ("engine_version", c_uint32),
        ("api_version", c_uint32),
    )


class _InstanceInfo(Structure):
    _fields_ = (
        *_HEAD,
        ("flags", c_uint32),
        ("application", c_void_p),
        ("layers_and_more", c_uint64 * 4),
    )


class _Properties(Structure):
    _fields_ = (
        *_HEAD,
        ("numbers", c_uint32 * 5),
        ("name", c_char * 256),
        ("limits", c_uint8 * 1024),
    )


class _IdProperties(Structure):
    _fields_ = (*_HEAD, ("device_uuid", c_uint8 * 16), ("other_ids", c_uint8 * 32))


def vulkan_devices() -> list[tuple[str, str]]:
    """Each one's name and its UUID as nvidia-smi spells it, in the loader's order."""
    vulkan = ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1")
    application = _ApplicationInfo(_APPLICATION_INFO, api_version=_VULKAN_1_1)
    request = _InstanceInfo(_INSTANCE_INFO, application=ctypes.addressof(application))
    instance, count = c_void_p(), c_uint32()
    if status := vulkan.vkCreateInstance(byref(request), None, byref(instance)):
        raise StudioError(f"Vulkan does not start (status {status}), so no GPU has a UUID")
    vulkan.vkEnumeratePhysicalDevices(instance, byref(count), None)
    handles = (c_void_p * count.value)()
    vulkan.vkEnumeratePhysicalDevices(instance, byref(count), handles)
    devices = []
    for handle in handles:
        ids = _IdProperties(_ID_PROPERTIES)
        properties = _Properties(_PROPERTIES_2, ctypes.addressof(ids))
        vulkan.vkGetPhysicalDeviceProperties2(c_void_p(handle), byref(properties))
        devices.append((properties.name.decode(), f"GPU-{UUID(bytes=bytes(ids.device_uuid))}"))
    vulkan.vkDestroyInstance(instance, None)
    return devices
