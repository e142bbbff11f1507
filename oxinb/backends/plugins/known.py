"""Which plug-in providers are installed, and the little that oxinb knows of particular ones."""

import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from oxinb.runtime.addons.record import ADDONS, PACKAGES, VULKAN
from oxinb.runtime.providers import WEBGPU
from oxinb.runtime.worker.wire import SOFTWARE_DRIVER

_PREFIX = "onnxruntime_ep_"


@dataclass(frozen=True)
class Traits:
    """What oxinb knows of one plug-in's options.

    placing: those that keep the file's own nodes while it is placed.
    choosing: those that pick an adapter.
    naming: those whose values list nodes by name.
    """

    placing: Mapping[str, str] = field(default_factory=dict)
    choosing: tuple[str, ...] = ()
    naming: tuple[str, ...] = ()
    no_adapter: str = "Its hardware or its driver is missing."


TRAITS = {
    WEBGPU: Traits(
        {"preferredLayout": "NCHW"},
        ("powerPreference", "deviceId"),
        ("forceCpuNodeNames",),
        "On Linux it needs libvulkan.so.1 and a Vulkan driver, which 'oxinb setup webgpu' adds.",
    )
}


@dataclass(frozen=True)
class Library:
    """A plug-in's file. `variables` are what a worker needs in its environment to load it."""

    path: str
    package: str = ""
    variables: tuple[tuple[str, str], ...] = ()


def installed() -> dict[str, Library]:
    """Find the plug-ins, by name: this environment's packages onnxruntime-ep-NAME, and what `oxinb setup` added."""
    folder = ADDONS[WEBGPU].folder
    return _from_packages() | ({WEBGPU: webgpu_in(folder)} if folder else {})


def package_of(name: str) -> str:
    return installed()[name].package if name in installed() else _PREFIX + name


def webgpu_in(folder: Path) -> Library:
    package = folder / PACKAGES / f"{_PREFIX}{WEBGPU}"
    path = next(package.glob("*onnxruntime_providers_webgpu.*"), package / "onnxruntime_providers_webgpu")
    drivers = (folder / VULKAN).glob("share/vulkan/icd.d/*.json")
    variables = (("LD_LIBRARY_PATH", str(folder / VULKAN / "lib")), (SOFTWARE_DRIVER, ":".join(map(str, drivers))))
    return Library(str(path), package.name, variables if (folder / VULKAN).is_dir() else ())


@cache
def _from_packages() -> dict[str, Library]:
    found = {}
    for name in (module.name for module in pkgutil.iter_modules() if module.name.startswith(_PREFIX)):
        try:
            path = importlib.import_module(name).get_library_path()
        except Exception:  # a broken package must not stop the other providers; asking for it says what is missing
            path = f"the library of the package {name}"
        found[name.removeprefix(_PREFIX).replace("_", "")] = Library(str(path), name)
    return found
