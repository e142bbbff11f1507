"""Runs one benchmark. It is apart from `__main__`, which a fresh Python cannot import from."""

import importlib
import os
from typing import Any

from oxinb.runtime.addons.record import ADDONS, FOLDER_VARIABLE
from oxinb.runtime.host import stop_workers

_WITH_ADDONS = ("plugin_placement", "windowsml")  # the others are of oxinb as it is installed


def figures_of(name: str, *arguments: str) -> dict[str, Any]:
    if name not in _WITH_ADDONS:
        os.environ[FOLDER_VARIABLE] = str(ADDONS["webgpu"].home.parent / "hidden")
    module = importlib.import_module(f"benchmarks.{name}")
    try:
        return dict(module.measure(*arguments)) if hasattr(module, "measure") else {}
    finally:
        stop_workers()
