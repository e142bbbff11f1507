"""Facts about the machine that the worker runs on, which need not be the notebook's."""

import ctypes
import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime as ort


def describe() -> dict[str, Any]:
    names = (each.metadata["Name"] or "" for each in metadata.distributions())
    return {
        "runtime": ort.__version__,
        "providers": ort.get_available_providers(),
        "packages": sorted({name for name in names if name.lower().startswith("onnxruntime")}),
        "python": platform.python_version(),
        "system": _system(),
        "processor": f"{_processor()}, {os.cpu_count()} threads",
        "wine": _wine_version(),
    }


def _linux_processor(cpuinfo: Path) -> str:
    found = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return found[1] if found else platform.machine()


if sys.platform == "win32":
    import winreg

    from .dxgi import adapters

    def _system() -> str:
        version = sys.getwindowsversion()
        return f"Windows {version.major}.{version.minor}.{version.build}"

    def _processor() -> str:
        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
                return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
        except OSError:
            return _linux_processor(Path("Z:/proc/cpuinfo"))  # a Wine without its services

    def _wine_version() -> str | None:
        ask = getattr(ctypes.CDLL("ntdll"), "wine_get_version", None)
        if ask is None:
            return None
        ask.restype = ctypes.c_char_p
        return str(ask().decode())

    def power() -> str:
        status = (ctypes.c_ubyte * 12)()  # SYSTEM_POWER_STATUS, which begins with ACLineStatus
        known = ctypes.WinDLL("kernel32").GetSystemPowerStatus(status)
        return {0: "battery", 1: "mains"}.get(status[0], "unknown") if known else "unknown"

else:

    def adapters() -> list[dict[str, Any]]:
        return []

    def _system() -> str:
        return f"{platform.system()} {platform.release()}"

    def _processor() -> str:
        return _linux_processor(Path("/proc/cpuinfo"))

    def _wine_version() -> str | None:
        return None

    def power() -> str:
        """Off Windows the notebook answers for a worker on its own machine."""
        return "unknown"


__all__ = ["adapters", "describe", "power"]
