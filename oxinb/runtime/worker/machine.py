"""Facts about the machine that the worker runs on, which need not be the notebook's."""

import ctypes
import functools
import math
import mmap
import os
import platform
import re
import struct
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime as ort

_FIXED_FILE_INFO = struct.pack("<2I", 0xFEEF04BD, 0x10000)
_THIS_PROCESS, _POWER_THROTTLING, _EXECUTION_SPEED = ctypes.c_void_p(-1), 4, 1
_WORKING_SET, _PAGEFILE_USAGE = 2, 8


def describe() -> dict[str, Any]:
    package = Path(ort.__file__).parent
    beside = metadata.distributions(path=[str(package.parent)])
    named = {(each.metadata["Name"] or "").lower().replace("_", "-"): each for each in beside}
    wheels = {name: each for name, each in named.items() if name.startswith("onnxruntime") and _has_runtime(each)}
    return {
        "runtime": ort.__version__,
        "providers": ort.get_available_providers(),
        "packages": sorted(wheels),
        "wheel": max(wheels, key=lambda name: wheels[name].version.startswith(ort.__version__), default="onnxruntime"),
        "directml": _file_version(package / "capi" / "DirectML.dll"),
        "python": platform.python_version(),
        "system": _system(),
        "processor": f"{processor()}, {os.cpu_count()} threads",
        "wine": _wine_version(),
    }


def _has_runtime(wheel: metadata.Distribution) -> bool:
    """Such wheels overwrite each other."""
    return "onnxruntime/__init__.py," in (wheel.read_text("RECORD") or "onnxruntime/__init__.py,")


def _file_version(library: Path) -> str:
    """From its version resource, which is near the end. Windows' own reader needs services that Wine may lack."""
    if not library.is_file():
        return ""
    with library.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (start := data.rfind(_FIXED_FILE_INFO)) < 0:
            return "unknown"
        minor, major, revision, build = struct.unpack_from("<4H", data, start + len(_FIXED_FILE_INFO))
    return f"{major}.{minor}.{build}.{revision}"


def stop_throttling(kernel32: Any) -> None:
    """Have Windows run this process at full speed, also while its console is minimised or covered.

    A Windows that is too old to throttle refuses the call, which does no harm.
    """
    state = (ctypes.c_uint32 * 3)(1, _EXECUTION_SPEED, 0)  # the version, what is decided, and which of that is on
    kernel32.SetProcessInformation(_THIS_PROCESS, _POWER_THROTTLING, state, ctypes.sizeof(state))


def _linux_processor(cpuinfo: Path) -> str:
    found = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return found[1] if found else platform.machine()


if sys.platform == "win32":
    import winreg

    from .dxgi import adapters, video_memory

    _kernel32 = ctypes.WinDLL("kernel32")

    def _system() -> str:
        version = sys.getwindowsversion()
        return f"Windows {version.major}.{version.minor}.{version.build}"

    def processor() -> str:
        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
                return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
        except OSError:
            return _linux_processor(Path("Z:/proc/cpuinfo"))  # a Wine without its services

    @functools.cache
    def _wine_version() -> str | None:
        ask = getattr(ctypes.CDLL("ntdll"), "wine_get_version", None)
        if ask is None:
            return None
        ask.restype = ctypes.c_char_p
        return str(ask().decode())

    def power() -> str:
        status = (ctypes.c_ubyte * 12)()  # SYSTEM_POWER_STATUS, which begins with ACLineStatus
        known = _kernel32.GetSystemPowerStatus(status)
        return {0: "battery", 1: "mains"}.get(status[0], "unknown") if known else "unknown"

    def host_memory(*, beside_gpu: bool) -> float:
        """This process's resident bytes. Beside a GPU under Wine, only the private ones: Vulkan maps its own memory."""
        counters = (ctypes.c_size_t * 10)()  # PROCESS_MEMORY_COUNTERS_EX
        if not _kernel32.K32GetProcessMemoryInfo(_THIS_PROCESS, counters, ctypes.sizeof(counters)):
            return math.nan
        return float(counters[_PAGEFILE_USAGE if beside_gpu and _wine_version() else _WORKING_SET])

    def return_free_memory() -> None:
        """Windows' heap does that by itself. oxinb's bridge does it for Wine's."""
        if hasattr(dxgi := ctypes.WinDLL("dxgi"), "BridgeReturnFreeMemory"):
            dxgi.BridgeReturnFreeMemory()

else:
    _libc = ctypes.CDLL(None)

    def video_memory(device_id: int) -> tuple[int, int, int]:
        return 0, 0, 0

    def host_memory(*, beside_gpu: bool) -> float:
        statm = Path("/proc/self/statm")
        return int(statm.read_text().split()[1]) * mmap.PAGESIZE if statm.exists() else math.nan

    def return_free_memory() -> None:
        """glibc keeps what was freed, and the next session would seem to need nothing."""
        if hasattr(_libc, "malloc_trim"):
            _libc.malloc_trim(0)

    def adapters() -> list[dict[str, Any]]:
        return []

    def _system() -> str:
        return f"{platform.system()} {platform.release()}"

    def processor() -> str:
        return _linux_processor(Path("/proc/cpuinfo"))

    def _wine_version() -> str | None:
        return None

    def power() -> str:
        """Off Windows the notebook answers for a worker on its own machine."""
        return "unknown"


__all__ = [
    "adapters",
    "describe",
    "host_memory",
    "power",
    "processor",
    "return_free_memory",
    "stop_throttling",
    "video_memory",
]
