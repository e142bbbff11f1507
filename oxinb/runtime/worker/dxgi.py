"""Windows' display adapters and their memory, in DXGI's order, which is the order of DirectML's `device_id`."""

import ctypes
import functools
import itertools
import sys
import uuid
from ctypes import byref, c_char_p, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

assert sys.platform == "win32"

_FACTORY1 = uuid.UUID("770aae78-f26f-4dba-a829-253c83d1b387").bytes_le
_FACTORY6 = uuid.UUID("c1b6694f-ff09-44a9-b03c-77900a0a1d17").bytes_le
_ADAPTER1 = uuid.UUID("29038f61-3839-4626-91fd-086879011a05").bytes_le
_ADAPTER3 = uuid.UUID("645967a4-1392-4310-a798-8053ce3e93fd").bytes_le
_DEVICE = uuid.UUID("54ec77fa-1377-44e6-8c32-88fd5f44c84c").bytes_le

# Positions in the interfaces' method tables.
_QUERY_INTERFACE, _RELEASE = 0, 2
_ENUM_ADAPTERS1, _ENUM_BY_GPU_PREFERENCE = 12, 29
_CHECK_INTERFACE_SUPPORT, _GET_DESC1, _QUERY_VIDEO_MEMORY_INFO = 9, 10, 14

_HIGH_PERFORMANCE = 2
_LOCAL, _NON_LOCAL = 0, 1
_FLAG_SOFTWARE = 2
_BASIC_RENDER_DRIVER = (0x1414, 0x8C)


class _Description(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_wchar * 128),
        ("vendor", c_uint),
        ("device", c_uint),
        ("subsystem", c_uint),
        ("revision", c_uint),
        ("video_memory", c_size_t),
        ("system_memory", c_size_t),
        ("shared_memory", c_size_t),
        ("luid", c_uint * 2),
        ("flags", c_uint),
    )


def _succeeds(interface: c_void_p, method: int, *arguments: Any) -> bool:
    table = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    types = [c_uint if isinstance(each, int) else c_void_p for each in arguments]
    return bool(ctypes.WINFUNCTYPE(ctypes.c_long, c_void_p, *types)(table[method])(interface, *arguments) >= 0)


def _take_description(adapter: c_void_p) -> tuple[_Description, str]:
    """The adapter's description and driver version. Releases the adapter."""
    description, version = _Description(), c_uint64()
    _succeeds(adapter, _GET_DESC1, byref(description))
    known = _succeeds(adapter, _CHECK_INTERFACE_SUPPORT, c_char_p(_DEVICE), byref(version))
    _succeeds(adapter, _RELEASE)
    parts = (str(version.value >> shift & 0xFFFF) for shift in (48, 32, 16, 0))
    return description, ".".join(parts) if known else "unknown"


def _high_performance_luid(factory: c_void_p) -> list[int] | None:
    factory6, adapter = c_void_p(), c_void_p()
    if not _succeeds(factory, _QUERY_INTERFACE, c_char_p(_FACTORY6), byref(factory6)):
        return None
    found = _succeeds(factory6, _ENUM_BY_GPU_PREFERENCE, 0, _HIGH_PERFORMANCE, c_char_p(_ADAPTER1), byref(adapter))
    _succeeds(factory6, _RELEASE)
    return list(_take_description(adapter)[0].luid) if found else None


def _new_factory() -> c_void_p:
    factory = c_void_p()
    ctypes.OleDLL("dxgi").CreateDXGIFactory1(c_char_p(_FACTORY1), byref(factory))
    return factory


def adapters() -> list[dict[str, Any]]:
    factory = _new_factory()
    preferred = _high_performance_luid(factory)
    found = []
    for index in itertools.count():
        adapter = c_void_p()
        if not _succeeds(factory, _ENUM_ADAPTERS1, index, byref(adapter)):
            break
        each, driver = _take_description(adapter)
        windows_own = bool(each.flags & _FLAG_SOFTWARE) or (each.vendor, each.device) == _BASIC_RENDER_DRIVER
        found.append(
            {
                "device_id": index,
                "name": each.name,
                "driver": driver,
                "memory": each.video_memory,
                # The runtime refuses flagged adapters, so oxinb's Wine bridge marks its own in the name.
                "software": windows_own or each.name.endswith("(software)"),
                "high_performance": list(each.luid) == preferred,
            }
        )
    _succeeds(factory, _RELEASE)
    return found


@functools.cache
def _adapter3(device_id: int) -> c_void_p:
    """Null if there is no such adapter. It is never released."""
    factory, adapter, adapter3 = _new_factory(), c_void_p(), c_void_p()
    if _succeeds(factory, _ENUM_ADAPTERS1, device_id, byref(adapter)):
        _succeeds(adapter, _QUERY_INTERFACE, c_char_p(_ADAPTER3), byref(adapter3))
        _succeeds(adapter, _RELEASE)
    _succeeds(factory, _RELEASE)
    return adapter3


def video_memory(device_id: int) -> tuple[int, int, int]:
    """This process's bytes in the adapter's own memory and in shared memory, and its budget for the first.

    They are 0 where the adapter does not answer.
    """
    local, shared = (c_uint64 * 4)(), (c_uint64 * 4)()  # each begins with the budget and the usage
    if adapter := _adapter3(device_id):
        _succeeds(adapter, _QUERY_VIDEO_MEMORY_INFO, 0, _LOCAL, local)
        _succeeds(adapter, _QUERY_VIDEO_MEMORY_INFO, 0, _NON_LOCAL, shared)
    return local[1], shared[1], local[0]
