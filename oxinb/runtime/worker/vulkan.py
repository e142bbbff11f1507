"""The adapters that Vulkan has, which is what WebGPU runs on under Linux."""

import ctypes
import os
import struct
from ctypes import byref, c_uint32, c_void_p
from typing import Any

_INTEGRATED, _DISCRETE, _VIRTUAL, _SOFTWARE = 1, 2, 3, 4
_PREFERENCE = (_DISCRETE, _INTEGRATED, _VIRTUAL, 0, _SOFTWARE)
_NVIDIA = 0x10DE
_PROPERTIES = struct.Struct("5I256s")  # how VkPhysicalDeviceProperties begins
_VERSION_1_1 = 1 << 22 | 1 << 12


def adapters() -> list[dict[str, Any]]:
    """The fastest kind first, as WebGPU ranks them. None without a loader or a driver."""
    try:
        loader = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    application = ctypes.create_string_buffer(struct.pack("IPPIPII", 0, 0, 0, 0, 0, 0, _VERSION_1_1))
    request = struct.pack("IPIPIPIP", 1, 0, 0, ctypes.addressof(application), 0, 0, 0, 0)
    instance, number, devices = c_void_p(), c_uint32(64), (c_void_p * 64)()
    if loader.vkCreateInstance(request, None, byref(instance)):
        return []
    found = []
    if loader.vkEnumeratePhysicalDevices(instance, byref(number), devices) >= 0:
        for device in devices[: number.value]:
            loader.vkGetPhysicalDeviceProperties(c_void_p(device), properties := ctypes.create_string_buffer(4096))
            found.append(_PROPERTIES.unpack_from(properties))
    loader.vkDestroyInstance(instance, None)
    return [
        {
            "name": name.partition(b"\0")[0].decode(errors="replace") + " (software)" * (kind == _SOFTWARE),
            "driver": _driver(version, vendor),
            "software": kind == _SOFTWARE,
        }
        for _, version, vendor, _, kind, name in sorted(found, key=lambda each: _PREFERENCE.index(each[4]))
    ]


def narrowed(software_driver: str) -> list[dict[str, Any]]:
    """Hides the drivers that are not to be used: WebGPU would pass over a GPU that it dislikes without a word."""
    if not all(each["software"] for each in adapters()):
        os.environ["VK_LOADER_DRIVERS_DISABLE"] = "*lvp*,*swiftshader*"
    elif software_driver:  # the system's own may be too old
        os.environ["VK_DRIVER_FILES"] = software_driver
    return adapters()


def _driver(version: int, vendor: int) -> str:
    minor = (
        (version >> 14 & 0xFF, version >> 6 & 0xFF) if vendor == _NVIDIA else (version >> 12 & 0x3FF, version & 0xFFF)
    )
    return ".".join(map(str, (version >> 22, *minor)))
