"""Describing, installing and removing an add-on."""

import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from oxinb.errors import OxinbError
from oxinb.paths import atomic_write
from oxinb.runtime.addons.record import PACKAGES, SETUP_NAME, VULKAN, AddOn
from oxinb.runtime.host import local_host
from oxinb.runtime.installers import create_environment, install_wheels
from oxinb.runtime.providers import WEBGPU, WINDOWSML
from oxinb.runtime.wine import launch, recipe

_DOWNLOADS = "downloads"
_VULKAN_PACKAGES = ("libvulkan-loader", "mesa-lavapipe>=26")


def describe(addon: AddOn) -> str:
    """Say what `install` would put where. Raises OxinbError on a system that it cannot serve."""
    _check(addon)
    lines = [f"This installs into {addon.home}, and nowhere else:", f"  {addon.wheel}, from PyPI"]
    if _needs_vulkan(addon):
        lines.append("  Vulkan's loader and Mesa's software driver, from conda-forge (0.3 GB), as Vulkan finds no GPU")
    return "\n".join(lines)


def install(addon: AddOn, verify: Callable[[Path], str]) -> str:
    """`verify` gets the new folder, and returns the adapter's name or raises. Until then any older set-up is in use."""
    _check(addon)
    with _exclusive(addon):
        try:
            folder = addon.home / f"setup_{uuid.uuid4().hex[:8]}"
            folder.mkdir()  # not mkdtemp, whose folder only administrators can read if one of them made it on Windows
            folder = folder.resolve()  # as in AddOn.folder
            _fetch(addon, folder)
            adapter = verify(folder)
            with atomic_write(addon.record) as partial:
                partial.write_text(f"{folder.name} {addon.wheel}", "utf-8")
        except (OxinbError, OSError) as error:
            raise OxinbError(f"{addon.title} was not set up, and nothing has changed. {error}") from error
        finally:
            _clear(addon)
    return adapter


def remove(addon: AddOn) -> bool:
    """Returns whether there was a set-up."""
    found = addon.folder is not None
    if addon.home.is_dir():
        with _exclusive(addon):
            if addon.recorded[0]:
                addon.record.unlink()
            _clear(addon)
    return found


def _fetch(addon: AddOn, folder: Path) -> None:
    downloads = folder / _DOWNLOADS
    under_wine = addon.name == WINDOWSML and sys.platform != "win32"
    install_wheels([addon.wheel], folder / PACKAGES, downloads, windows_python=recipe.PYTHON_VERSION * under_wine)
    if _needs_vulkan(addon):
        create_environment(folder / VULKAN, _VULKAN_PACKAGES, None, downloads)
    shutil.rmtree(downloads, ignore_errors=True)


def _check(addon: AddOn) -> None:
    if os.path.isfile(addon.record) and addon.record.stat().st_size and not addon.recorded[0]:  # noqa: PTH113
        raise OxinbError(f"{addon.record} is not a file that oxinb wrote. Move it away.")
    if addon.name == WINDOWSML and sys.platform != "win32" and not launch.python_command():
        way = "Run 'oxinb setup wine' first." if sys.platform == "linux" else "See docs/reference/runtimes.md."
        raise OxinbError(f"{addon.title} needs Windows. {way}")


def _needs_vulkan(addon: AddOn) -> bool:
    if addon.name != WEBGPU or sys.platform != "linux":
        return False
    return all(each["software"] for each in local_host().call("vulkan_adapters", "listing adapters"))


def _clear(addon: AddOn) -> None:
    """Delete every set-up but the recorded one, also what one that was killed has left."""
    for folder in addon.home.iterdir():
        if SETUP_NAME.fullmatch(folder.name) and folder.name != addon.recorded[0]:
            with suppress(OSError):
                if {each.name for each in folder.iterdir()} <= {PACKAGES, VULKAN, _DOWNLOADS}:
                    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _exclusive(addon: AddOn) -> Iterator[None]:
    try:
        addon.home.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(addon.home / "setup.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise OxinbError(f"Another `oxinb setup {addon.name}` is at work in {addon.home}. Let it finish.") from None
    except OSError as error:
        raise OxinbError(f"Cannot write to {addon.home}: {error.strerror}.") from error
    with lock:
        yield
