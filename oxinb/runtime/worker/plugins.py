"""Plug-in providers: each is a library that the runtime loads, and that offers devices."""

import importlib
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime as ort

from . import machine, vulkan
from .wire import SOFTWARE_DRIVER

_WEBGPU = "WebGpuExecutionProvider"


def describe(library: str, name: str, package: str) -> dict[str, Any]:
    """The provider's name and version, and its adapters."""
    if not (devices := _devices(library, name, package)):
        return {"adapters": []}
    provider, version = devices[0].ep_name, devices[0].ep_metadata.get("version", "")
    found = _chosen_by_webgpu() if provider == _WEBGPU else [_adapter(each) for each in devices]
    usual = {"driver": "unknown", "memory": 0, "high_performance": False}
    adapters = [usual | each | {"device_id": index} for index, each in enumerate(found)]
    return {"provider": provider, "version": version, "adapters": adapters}


def add_to(options: Any, setup: dict[str, Any]) -> None:
    plugin = setup["plugin"]
    if setup["provider"] == _WEBGPU:
        _chosen_by_webgpu()
    device = _devices(plugin["library"], plugin["name"], plugin["package"])[plugin["device"]]
    options.add_provider_for_devices([device], setup["provider_options"])


@cache
def _devices(library: str, name: str, package: str) -> list[Any]:
    # Without it WebGPU offers nothing wherever the runtime's own search finds no GPU, as in a container.
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    if package:  # some load what their library needs on import
        sys.path += [str(each.parent) for each in Path(library).parents if each.name == package]
        importlib.import_module(package)
    before = len(ort.get_ep_devices())
    ort.register_execution_provider_library(name, library)
    added = ort.get_ep_devices()[before:]
    return [each for each in added if each.ep_name == added[0].ep_name]


def _adapter(offered: Any) -> dict[str, Any]:
    device = offered.device
    if device.type.name == "CPU":
        return {"name": f"{machine.processor()} (software)", "software": True}
    return {"name": device.metadata.get("Description") or f"{device.vendor} {device.type.name}", "software": False}


@cache
def _chosen_by_webgpu() -> list[dict[str, Any]]:
    """It ignores the device that it is given, and takes the system's high-performance adapter."""
    if sys.platform == "linux":
        return vulkan.narrowed(os.environ.get(SOFTWARE_DRIVER, ""))[:1]
    if sys.platform == "darwin":
        return [{"name": "Apple GPU", "software": False}]
    return sorted(machine.adapters(), key=lambda each: (not each["high_performance"], each["software"]))[:1]
